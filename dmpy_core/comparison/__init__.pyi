from .ranking import best_model as best_model
from .ranking import compare as compare
from .results import Score as Score
from .scores import score as score
from .selection import random_effects as random_effects
from .settings import CompareSettings as CompareSettings
from .subjects import compare_subjects as compare_subjects
