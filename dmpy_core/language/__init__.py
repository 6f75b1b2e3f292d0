"""The model language: declaring a model, and tracing its functions into a graph."""
