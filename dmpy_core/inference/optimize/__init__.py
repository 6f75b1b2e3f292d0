"""Maximum likelihood and MAP, and the search that the other methods start from."""
