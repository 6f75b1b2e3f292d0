"""Variational fits and empirical Bayes."""
