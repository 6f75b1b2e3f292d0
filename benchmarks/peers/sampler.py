"""What the three sampling peers have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.peers.arrays import lay_out
from benchmarks.workloads import Workload, parse_prior

CHAINS = 2


@dataclass
class Draws:
    """Arrays are (chain, draw, parameter[, subject]); steps are leapfrogs summed over chains."""

    seconds: float
    warmup_steps: int
    sampling_steps: int
    subjects: np.ndarray
    group_mean: np.ndarray | None = None
    group_sd: np.ndarray | None = None


@dataclass
class Sampler(ABC):
    """A hierarchy with the parameters in `centred` centred, or one subject's model if None."""

    workload: Workload
    data: pd.DataFrame
    centred: list[str] | None
    tune: int
    draws: int
    cache: Path

    gradient_needs_compile = True

    def __post_init__(self) -> None:
        parameters = self.workload.parameters
        self.shape = (len(parameters), self.data["subject"].nunique())
        self.is_centred = np.array([name in (self.centred or []) for name in parameters], float)
        self.mean_prior = np.array([parse_prior(p.group_mean)[1] for p in parameters.values()]).T
        self.sd_prior = np.array([parse_prior(p.group_sd)[1][0] for p in parameters.values()])
        # One subject's model is compiled for the first subject, padded to fit any of the others.
        self.longest = len(lay_out(self.workload.name, self.data)["outcome"])
        first = self.data[self.data["subject"] == self.data["subject"].iloc[0]]
        self.template = first if self.centred is None else self.data

    def natural(self, unbounded, exp=np.exp) -> list:
        return [
            p.natural(unbounded[n], exp) for n, p in enumerate(self.workload.parameters.values())
        ]

    def unbounded(self, mean, sd, effect):
        """Subjects' values from effects that are either those values or standard normal."""
        centred = self.is_centred[:, None]
        return centred * effect + (1 - centred) * (mean[..., None] + sd[..., None] * effect)

    def effect_prior(self, mean, sd):
        centred = self.is_centred
        return (centred * mean)[:, None], (centred * sd + 1 - centred)[:, None]

    def hierarchy_draws(self, mean, sd, effect) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        unbounded = np.moveaxis(self.unbounded(mean, sd, effect), 2, 0)
        return np.stack(self.natural(unbounded), axis=2), mean, sd

    @abstractmethod
    def compile(self) -> None: ...

    @abstractmethod
    def sample(self, seed: int, data: pd.DataFrame) -> Draws:
        """Run NUTS, a chain per core. `data` may be another subject's, without compiling again."""

    @abstractmethod
    def gradient_seconds(self) -> float: ...

    @abstractmethod
    def log_likelihood(self, values: np.ndarray) -> float:
        """At natural-scale `values` (parameter, subject), for checking."""
