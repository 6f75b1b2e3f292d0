"""What needs the engine before a fit starts: default priors, and slips that only data show."""
