"""Memory and time to request for a job, from the size of its data and its model."""

import math
from collections.abc import Sequence

from dmpy_core.graph.arrays import operation_count
from dmpy_core.study.checking import CheckedStudy
from dmpy_core.study.outline import Resources

# Python with its libraries; enough for PyMC's compiler too, should a fit turn to NUTS.
_BASE_MB, _BASE_MINUTES = 1200, 10
_COPIES_OF_DRAWS, _COPIES_OF_TABLE = 8, 6
_MOST_THREADS = 4
# Numbers that a thread holds for each trial of the subject that it scores: the tails of LOO.
_HELD_PER_TRIAL = 1000
# For one operation of one trial of one draw. Far above what is usual, to allow for a slow node and
# for chains that must run long to converge.
_SECONDS_PER_OPERATION = 1e-8


class Workload:
    """The size of the jobs for one model (or the largest) and some subjects (or all)."""

    def __init__(self, study: CheckedStudy, model: str = "", subjects: Sequence[str] = ()) -> None:
        trials, samples = study.trials, study.config.fit.chains * study.config.fit.draws
        counts = trials.counts[trials.subjects.get_indexer(subjects)] if subjects else trials.counts
        models = [study.candidates[model]] if model else list(study.candidates.values())
        coordinates = max(space.size for each in models for space in each.spaces.values())
        graphs = ([m.traced.log_lik, *(each.next for each in m.traced.carries)] for m in models)
        operations = int(counts.sum()) * samples * max(map(operation_count, graphs))
        self._rows, columns = trials.frame.shape
        self._subjects, self._longest = len(counts), int(counts.max())
        self._cells = self._rows * (columns + max(len(each.traced.outputs) for each in models))
        self._draws = len(counts) * coordinates * samples
        self._seconds = operations * _SECONDS_PER_OPERATION

    def fit(self, threads: int) -> Resources:
        """For sampling and scoring, on at most this many threads."""
        held = self._cells + min(threads, _MOST_THREADS) * _HELD_PER_TRIAL * self._longest
        return _resources(_COPIES_OF_DRAWS * self._draws + held, 2 * self._seconds, threads)

    def tables(self, models: int = 1, more_numbers: int = 0, more_seconds: float = 0) -> Resources:
        """For reading the fits of this many models, and writing tables from them."""
        numbers = _COPIES_OF_DRAWS * self._draws + (_COPIES_OF_TABLE + models) * self._cells
        seconds = self._seconds / 10 + self._cells * 2e-5
        return _resources(numbers + more_numbers, seconds + more_seconds, 1)

    def checks(self, replicates: int) -> Resources:
        """For predictive checks: all replicated responses, and one subject's predictions."""
        held = replicates * (4 * self._rows + 12 * self._longest)
        needs = self.tables(1, held, replicates * self._cells * 2e-6)
        return needs._replace(mem_mb=needs.mem_mb + 500)

    def recovery(self, subjects: int, studies: int, models: int, threads: int) -> Resources:
        """For fitting `models` to simulated `studies` of this many subjects (0: as in the data)."""
        scale = subjects / self._subjects if subjects else 1
        draws = self._draws * (models + scale * (models + _COPIES_OF_DRAWS))
        numbers = draws + self._cells * models * (1 + scale)
        return _resources(numbers, self._seconds * scale * studies * models, threads)


def _resources(numbers: float, seconds: float, threads: int) -> Resources:
    """For holding this many numbers of 8 bytes, rounded up to 100 MB and whole minutes."""
    megabytes, minutes = 100 * math.ceil(8e-6 * numbers / 100), math.ceil(seconds / 60)
    return Resources(min(threads, _MOST_THREADS), _BASE_MB + megabytes, _BASE_MINUTES + minutes)
