"""What the individual and the hierarchical sampler share: lanes of subjects, and their moves."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dmpy_core.engine.compiler import Arrays, Compiled, Ticking, built_once
from dmpy_core.engine.kernel import Kernel
from dmpy_core.engine.program import aligned, pad
from dmpy_core.inference.algebra import lane, shared, stage
from dmpy_core.inference.mcmc.subject_moves import ARCHIVE, Moves
from dmpy_core.inference.optimize.bfgs import Optima

BLOCK = 100  # sweeps between returns to the interpreter
_OPTIMA_KEPT = 4
# In radians. Nearer a half turn, draws would mirror each other and their sizes hardly change.
LONGEST_GLIDE = 2.3

type Calls = list[tuple[Compiled, Arrays]]


class Round(NamedTuple):
    """A glide of so many kicks, or with none a jump, in the first `lanes` lanes or in all,
    on every `period`th sweep."""

    kicks: int = 0
    lanes: int | None = None
    period: int = 1


def windows(tune: int) -> list[int]:
    """Warm-up in growing stretches; the proposals are refitted after each but the last."""
    return [max(10, round(tune * share)) for share in (0.06, 0.1, 0.2, 0.46, 0.18)]


@built_once
def copier(
    lanes: tuple[tuple[str, int], ...], shares: tuple[tuple[str, int], ...] = ()
) -> Compiled:
    """Copies the named arrays into `kept_<name>`."""
    return stage(
        {f"kept_{name}": lane(name, rows) for name, rows in lanes},
        {f"kept_{name}": shared(name, rows) for name, rows in shares},
    )


class Lanes:
    """The arrays of the subject moves. `subjects` says whose each lane is."""

    def __init__(
        self, kernel: Kernel, subjects: np.ndarray, varying: int, rounds: Sequence[Round]
    ) -> None:
        self.kernel, self.count, self.varying = kernel, len(subjects), varying
        self.blocks = kernel.blocks(subjects)
        size, self.width = kernel.size, self.blocks.lanes
        rows = dict.fromkeys(("position", "gradient", "point", "point_gradient"), size)
        rows |= dict.fromkeys(("log_lik", "point_log_lik", "energy", "log_step"), 1)
        rows |= {"scores": varying, "momentum": varying, "archive": ARCHIVE * varying}
        for name in ("local", "wide", "near"):
            rows |= {f"{name}_centre": varying}
            rows |= dict.fromkeys((f"{name}_root", f"{name}_inverse"), varying**2)
        self.state = {name: aligned((count, self.width), 0) for name, count in rows.items()}
        self.rate = np.zeros((BLOCK, 1))
        self.plan(rounds)

    def plan(self, rounds: Sequence[Round]) -> None:
        self.rounds = rounds
        self.normal = aligned((BLOCK, len(rounds), self.varying, self.width), 0)
        self.uniform = aligned((BLOCK, len(rounds), 2, self.width), 0)

    def set(self, name: str, values: np.ndarray) -> None:
        """Store values given as (lanes, ...)."""
        rows = pad(values.reshape(self.count, values[0].size).T)
        if name not in self.state:
            self.state[name] = aligned(rows.shape)
        self.state[name][...] = rows

    def start_at(self, positions: np.ndarray) -> None:
        log_lik, gradient = self.kernel.log_lik_and_gradient(self.blocks, positions)
        for name, values in {
            "position": positions,
            "log_lik": log_lik,
            "gradient": gradient,
        }.items():
            self.set(name, values.T)

    def copy_from(self, other: "Lanes", lanes: np.ndarray) -> None:
        for name, array in other.state.items():
            self.set(name, array[:, lanes].T)

    def set_normal(self, name: str, centre: np.ndarray, root: np.ndarray) -> None:
        self.set(f"{name}_centre", centre)
        self.set(f"{name}_root", root)
        self.set(f"{name}_inverse", np.linalg.inv(root))

    def set_archive(self, draws: np.ndarray, optima: np.ndarray, root: np.ndarray) -> None:
        """Centre the jumps on spaced draws and on optima, both (lanes, coordinates, points)."""
        spaced = np.linspace(0, draws.shape[2] - 1, ARCHIVE - optima.shape[2]).round().astype(int)
        points = np.concatenate([draws[:, :, spaced], optima], axis=2)
        bandwidth = 0.8 * ARCHIVE ** (-1 / (self.varying + 4))
        self.set_normal("near", points[:, :, 0], bandwidth * root)
        self.set("archive", np.linalg.solve(bandwidth * root, points - points[:, :, :1]).mT)

    def set_rate(self, done: int | None) -> None:
        """How fast step sizes adapt, `done` sweeps into a window; not at all after warm-up."""
        self.rate[:, 0] = 0 if done is None else 1.5 * (done + np.arange(BLOCK) + 4.0) ** -0.7

    def draw_noise(self, rng: np.random.Generator, ticks: int, lanes: slice = np.s_[:]) -> None:
        for i, (_, end, period) in enumerate(self.rounds):
            normal, uniform = (
                x[:ticks:period, i, :, :end][..., lanes] for x in (self.normal, self.uniform)
            )
            normal[...], uniform[...] = rng.standard_normal(normal.shape), rng.random(uniform.shape)

    @property
    def arrays(self) -> dict[str, Any]:
        return {**self.state, "blocks": self.blocks, "rate": Ticking(self.rate)}

    def calls(self, moves: Moves) -> Calls:
        calls: Calls = []
        for i, (kicks, end, period) in enumerate(self.rounds):
            arrays = self.arrays | {"end": end or self.width, "period": period}
            arrays |= {"normal": Ticking(self.normal[:, i]), "uniform": Ticking(self.uniform[:, i])}
            stages = [moves.propose, moves.judge]
            if kicks:
                stages = [moves.begin, *[moves.kick] * (kicks - 1), moves.finish]
                arrays["longest"] = np.array([math.log(2 * math.tan(LONGEST_GLIDE / kicks / 2))])
            calls.append((stages[0], arrays))
            calls += [
                (each, arrays) for later in stages[1:] for each in (self.kernel.gradient, later)
            ]
        return calls


def distinct_optima(optima: Optima, widths: np.ndarray) -> np.ndarray:
    """Each subject's best few different optima, as (subjects, coordinates, optima)."""
    points = optima.points.transpose(1, 0, 2)
    gaps = np.abs(points[..., None] - points[..., None, :]) / widths[:, None, None]
    is_repeat = np.tril(gaps.max(axis=1) < 0.3, -1).any(axis=2)
    is_useless = is_repeat | ~(optima.values > optima.values[:, :1] - 15)
    best = np.argsort(is_useless, axis=1, kind="stable")[:, :_OPTIMA_KEPT]
    best = np.where(np.take_along_axis(is_useless, best, 1), 0, best)
    return np.take_along_axis(points, best[:, None], 2)


def choose_starts(optima: Optima, dice: np.ndarray) -> np.ndarray:
    """An optimum for each of (subjects, chains) uniform `dice`, the higher ones more often."""
    weights = np.cumsum(np.exp(optima.values - optima.values[:, :1]), axis=1)
    chosen = (weights[:, None] < (dice * weights[:, -1:])[..., None]).sum(axis=2)
    return np.take_along_axis(optima.points, chosen[None], 2)


def clip_eigenvalues(matrices: np.ndarray, widths: np.ndarray, least: float) -> np.ndarray:
    """Precisions made at least `least`, in units of the widths. Non-finite entries count as 0."""
    units = np.outer(widths, widths)
    scaled = np.nan_to_num((matrices + matrices.mT) / 2 * units, posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(scaled)
    return (vectors * values.clip(least, 1e12)[..., None, :]) @ vectors.mT / units


def spread_root(draws: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the covariance of draws (..., coordinates, draws), which the
    earlier factor `before` steadies."""
    centred = draws - draws.mean(axis=-1, keepdims=True)
    count = draws.shape[-1]
    covariance = (centred @ centred.mT + 3 * before @ before.mT) / (count + 3)
    return np.linalg.cholesky(covariance * (1 + 1e-9 * np.eye(draws.shape[-2])))
