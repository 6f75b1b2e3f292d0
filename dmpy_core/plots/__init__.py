"""Plots. Each returns a Matplotlib figure and leaves the global style alone."""

from dmpy_core.plots.trajectories import plot_trajectories

__all__ = ["plot_trajectories"]
