"""A whole study from one config: its settings, its checks, and the steps of the workflow."""
