"""Fitting: point estimates, posterior sampling and their approximations."""
