"""Posterior sampling. docs/sampler.md gives the equations."""
