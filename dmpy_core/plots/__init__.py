"""Plots. Each returns a Matplotlib figure and leaves the global style alone.

Apart from `plot_trajectories`, each figure has the numbers that it shows as its `table`.
"""

from dmpy_core.plots.behaviour import plot_learning_curves, plot_misses
from dmpy_core.plots.canvas import model_colours
from dmpy_core.plots.checks import plot_check_curves, plot_check_statistics
from dmpy_core.plots.choices import plot_choices
from dmpy_core.plots.comparison import plot_comparison, plot_random_effects, plot_subject_scores
from dmpy_core.plots.estimates import plot_correlations, plot_effects, plot_estimates, plot_group
from dmpy_core.plots.posteriors import plot_chains, plot_convergence, plot_prior_posterior
from dmpy_core.plots.recovery import plot_confusion, plot_recovery, plot_recovery_by_size
from dmpy_core.plots.regressors import plot_collinearity, plot_time_courses
from dmpy_core.plots.trajectories import plot_trajectories

__all__ = [
    "model_colours",
    "plot_chains",
    "plot_check_curves",
    "plot_check_statistics",
    "plot_choices",
    "plot_collinearity",
    "plot_comparison",
    "plot_confusion",
    "plot_convergence",
    "plot_correlations",
    "plot_effects",
    "plot_estimates",
    "plot_group",
    "plot_learning_curves",
    "plot_misses",
    "plot_prior_posterior",
    "plot_random_effects",
    "plot_recovery",
    "plot_recovery_by_size",
    "plot_subject_scores",
    "plot_time_courses",
    "plot_trajectories",
]
