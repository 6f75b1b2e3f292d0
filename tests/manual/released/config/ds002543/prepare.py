def tidy(trials):
    """`Pair` holds the two letters shown; the models need their numbers."""
    numbers = {letter: number for number, letter in enumerate("ABCDEF")}
    pair = trials["Pair"].str
    return trials.assign(left=pair[0].map(numbers), right=pair[1].map(numbers))
