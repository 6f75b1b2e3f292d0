"""Refuses a model, or its data, that would be read as something that its author did not mean."""
