"""Memory and time to request for a job, from the size of its data and its model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

from dmpy_core.study.checking import CheckedStudy

# Python with its libraries; enough for PyMC's compiler too, should a fit turn to NUTS.
_BASE_MB, _BASE_MINUTES = 1200, 10
_COPIES_OF_DRAWS, _COPIES_OF_TABLE = 8, 6
_MOST_THREADS = 4
# Numbers that a thread holds for each trial of the subject that it scores: the tails of LOO.
_HELD_PER_TRIAL = 1000
# Far above what is usual, for a slow node and chains that must run long to converge.
_SECONDS_PER_STEP = 1e-9


class Request(TypedDict):
    threads: int
    mem_mb: int
    minutes: int


@dataclass(frozen=True)
class Size:
    """What a job handles: `cells` of tables, `draws` held, and `steps` of arithmetic to sample."""

    subjects: int
    cells: int
    draws: int
    steps: int
    rows: int
    longest: int  # the most trials of one subject

    @classmethod
    def of(cls, checked: CheckedStudy, model: str = "", subjects: Sequence[str] = ()) -> Self:
        """For one model or the largest, and for these subjects or all."""
        trials, fit, table = checked.trials, checked.config.fit, checked.trials.frame.shape
        counts = trials.counts[trials.subjects.get_indexer(subjects)] if subjects else trials.counts
        candidates = [checked.candidates[name] for name in ([model] if model else checked.models)]
        outputs = max(len(each.traced.outputs) for each in candidates)
        coordinates = max(space.size for each in candidates for space in each.spaces.values())
        operations = max(each.operations for each in candidates)
        samples = fit.chains * fit.draws
        return cls(
            len(counts),
            table[0] * (table[1] + outputs),
            len(counts) * coordinates * samples,
            int(counts.sum()) * operations * samples * 10,
            table[0],
            int(counts.max()),
        )

    def of_fit(self, threads: int) -> Request:
        scoring = min(threads, _MOST_THREADS) * _HELD_PER_TRIAL * self.longest
        megabytes = 8e-6 * (_COPIES_OF_DRAWS * self.draws + self.cells + scoring)
        return _request(megabytes, self.steps * _SECONDS_PER_STEP * 2, threads)

    def of_tables(self, models: int = 1) -> Request:
        megabytes = 8e-6 * (
            _COPIES_OF_DRAWS * self.draws + (_COPIES_OF_TABLE + models) * self.cells
        )
        return _request(megabytes, self.steps * _SECONDS_PER_STEP / 10 + self.cells * 2e-5, 1)

    def of_checks(self, replicates: int) -> Request:
        request = self.of_tables()
        extra = math.ceil(replicates * self.cells * 2e-6 / 60)
        # The replicated responses, and one subject's predictions for every replicate.
        held = 8e-6 * replicates * (4 * self.rows + 12 * self.longest)
        memory = request["mem_mb"] + 500 + 100 * int(held / 100)
        return request | {"mem_mb": memory, "minutes": request["minutes"] + extra}

    def of_recovery(self, subjects: int, studies: int, models: int, threads: int) -> Request:
        """For simulated studies of this many subjects; 0 is as many as there are."""
        scale = subjects / self.subjects if subjects else 1
        draws = self.draws * (models + scale * (models + _COPIES_OF_DRAWS))
        megabytes = 8e-6 * (draws + self.cells * models * (1 + scale))
        seconds = self.steps * _SECONDS_PER_STEP * scale * studies * models
        return _request(megabytes, seconds, threads)


def _request(megabytes: float, seconds: float, threads: int) -> Request:
    return {
        "threads": min(threads, _MOST_THREADS),
        "mem_mb": _BASE_MB + 100 * math.ceil(megabytes / 100),
        "minutes": _BASE_MINUTES + math.ceil(seconds / 60),
    }
