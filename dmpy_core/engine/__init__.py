"""The engine: runs traced graphs over trials, many subjects or draws at once."""
