"""Writes LLVM code from Python, on vectors of eight lanes.

The functions that are written with this package run once, when their code is made. A `for` over
`loop(n)` becomes a loop in machine code, `with when(...)` a branch, and arithmetic on graph nodes
vector instructions. Sizes are read when the code runs, so one compilation serves all.
"""
