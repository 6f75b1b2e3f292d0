"""A sample of a study's subjects, for the measurements that come before a fit."""

import numpy as np

from dmpy_core.language.inputs import Trials
from dmpy_core.support.parallel import generator


def sample_of_subjects(
    trials: Trials, rows: int, fewest: int = 1, most: int | None = None
) -> Trials:
    """Enough subjects for `rows` trials, within `fewest` and `most`, each cut to half of `rows`.

    They are chosen and ordered by a hash of their ID. So the order of the table plays no part, and
    one more subject in the study seldom changes the sample.
    """
    counts = trials.counts.clip(max=rows // 2)
    order = np.argsort([generator(0, "scales", name).random() for name in trials.subjects])
    enough = max(fewest, int(np.searchsorted(counts[order].cumsum(), rows)) + 1)
    kept = [trials.rows[trials.starts[i] :][: counts[i]] for i in order[:enough][:most]]
    return Trials.of(trials.frame.iloc[np.concatenate(kept)])
