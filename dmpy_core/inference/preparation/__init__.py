"""What needs the engine before a fit starts: default priors, and mix-ups that only data show."""
