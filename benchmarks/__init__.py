"""Speed of dmpy-core beside hand-written Stan, NumPyro, PyMC and SciPy."""
