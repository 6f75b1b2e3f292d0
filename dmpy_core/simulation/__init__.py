"""Simulation: a model makes the responses, and a task answers them."""
