"""Plots. Each returns a Matplotlib figure and leaves the global style alone.

Apart from `plot_trajectories`, each figure has the numbers that it shows as its `table`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
