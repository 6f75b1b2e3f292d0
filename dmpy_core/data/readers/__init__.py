"""From files to named columns of text."""
