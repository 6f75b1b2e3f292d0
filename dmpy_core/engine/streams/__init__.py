"""Splits a subject's trials into streams that share no state, such as those of each cue.

The likelihood is a sum over trials, so each stream can be run by itself, one after another. Only
the few numbers that the present stream uses are then carried, in *slots*, however many the model
holds. `touches.py` finds which numbers each trial uses, `grouping.py` the streams, and
`rewriting.py` writes the trial in terms of slots.
"""
