"""Runs plain Python functions on values that record what is done to them, to get a graph."""
