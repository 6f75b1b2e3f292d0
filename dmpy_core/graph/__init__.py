"""Graphs of arithmetic, the form in which every model is held, differentiated and compiled."""
