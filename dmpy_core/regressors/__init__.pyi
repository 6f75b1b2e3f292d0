from .convolution import collinearity_table as collinearity_table
from .convolution import time_courses as time_courses
from .design import build_design as build_design
from .design import regressor_table as regressor_table
from .events import check_events as check_events
from .export import write_regressors as write_regressors
from .settings import RegressorSettings as RegressorSettings
