"""From columns of text to a checked table of trials, in order."""
