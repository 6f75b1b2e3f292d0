"""The `Fit`: its tables, its summaries and its file."""
