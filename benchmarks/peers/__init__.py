"""The other programs. They run in `benchmarks/.peers` and never import dmpy-core."""
