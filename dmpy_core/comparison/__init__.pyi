from .model_frequencies import random_effects as random_effects
from .ranking import best_model as best_model
from .ranking import compare as compare
from .scoring import score as score
from .settings import CompareSettings as CompareSettings
from .stored_score import Score as Score
from .subjects import compare_subjects as compare_subjects
