"""Posterior draws of a hierarchy. Each chain adapts by itself, so it can run in a job of its own."""

import math
import os
from dataclasses import dataclass

import numpy as np

from dmpy_core.engine.kernel import point_leaves
from dmpy_core.engine.machine import Tape, Ticking
from dmpy_core.engine.program import aligned
from dmpy_core.errors import FitError
from dmpy_core.inference import sweeps
from dmpy_core.inference.diagnostics import plain_ess
from dmpy_core.inference.group_moves import group_move, refresh
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix
from dmpy_core.inference.layout import Layout
from dmpy_core.inference.optima import impossible, level_sets, search
from dmpy_core.inference.search import Objective, Optima
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.subject_moves import subject_moves
from dmpy_core.inference.sweeps import BLOCK, Lanes
from dmpy_core.inference.work import Work, generator
from dmpy_core.language.functions import add_up
from dmpy_core.language.graph import ZERO

_E = lambda k, d: float(os.environ.get(k, d))
_TUNE, _STARTS, _JUMPS = int(_E("TUNE", 300)), 8, int(_E("JUMPS", 1))
_GROUP_TRAJECTORY = _E("GT", 2.4)
_GOOD_CHAINS_ESS = 600


@dataclass(frozen=True)
class Pilot:
    """What a search under the widest group distribution finds, for every chain to start from."""

    optima: Optima
    widths: np.ndarray
    precision: np.ndarray  # of each subject's site: (subjects, coordinates, coordinates)
    shift: np.ndarray


def pilot_search(layout: Layout, hierarchy: Hierarchy, settings: Settings, work: Work) -> Pilot:
    centres, variances = np.zeros((2, layout.size))
    for hyper in hierarchy.hypers:
        low, middle, high = hyper.prior.bounds.to_natural(hyper.prior.quantile([0.16, 0.5, 0.84]))
        if hyper.role == "mean":
            centres[hyper.coordinate] = middle
        variances[hyper.coordinate] += {"mean": (high - low) / 2, "sd": middle}.get(
            hyper.role, 0
        ) ** 2
    widths = np.sqrt(variances)
    scores = [
        (x - c) * (1 / w)
        for x, c, w in zip(
            point_leaves(layout.size), centres.tolist(), widths.tolist(), strict=True
        )
    ]
    objective = Objective(layout.kernel, -0.5 * add_up(z * z for z in scores), widths)
    levels = np.array(level_sets(layout.size, settings.starts or _STARTS, settings.seed))
    starts = centres[:, None] + 0.7 * widths[:, None] * np.log(levels / (1 - levels))
    optima = search(objective, starts, work, tolerance=1e-2, most_steps=48)
    for why in impossible(layout, optima, starts[0, :, 0]).values():
        raise FitError(why)
    best = optima.points[:, :, 0]
    curvature = Objective(layout.kernel, ZERO, widths).curvature(np.arange(best.shape[1]), best)
    precision = sweeps.clip_eigenvalues(curvature, widths, 0)
    shift = np.matvec(precision, best.T) + (best.T - centres) / variances
    return Pilot(optima, widths, precision, shift)


class _GroupMove:
    """The arrays of one group move. `scale` turns momenta into steps."""

    def __init__(self, hierarchy: Hierarchy, carrying: bool, spreads: np.ndarray) -> None:
        count = len(spreads)
        self.move, self.carrying = group_move(hierarchy, carrying), carrying
        self.kicks = int(_E("GK", 2)) if carrying else int(_E("CK", 4))
        # Holding the subjects still would hold what they share.
        self.moved = [
            i
            for i, h in enumerate(hierarchy.hypers)
            if carrying or h.coordinate < hierarchy.varying
        ]
        self.state = {name: np.zeros(count) for name in ("trial", "push", "force", "good_force")}
        self.state |= {"height": np.zeros(1), "log_stride": np.full(1, -1.0)}
        self.state["scale"] = np.zeros((count, count))
        self.state["scale"][self.moved, self.moved] = spreads[self.moved]
        self.noise, self.dice = np.zeros((BLOCK, count)), np.zeros((BLOCK, 2))
        self.forces = np.zeros((BLOCK, count))

    def calls(self, lanes: Lanes, hyper: np.ndarray) -> sweeps.Calls:
        arrays = {
            **lanes.arrays,
            **self.state,
            "hyper": hyper,
            "kept_good_force": Ticking(self.forces),
        }
        arrays |= {"noise": Ticking(self.noise), "dice": Ticking(self.dice)}
        kernel = lanes.kernel if self.carrying else None
        calls = sweeps.hamiltonian_calls(self.move, arrays, self.kicks, _GROUP_TRAJECTORY, kernel)
        return [*calls, (sweeps.copier((), (("good_force", len(hyper)),)), arrays)]

    def adapt(self, forces: np.ndarray) -> None:
        """The mean square of the gradient is the precision of what the move samples."""
        block = np.ix_(self.moved, self.moved)
        before = self.state["scale"][block] * math.exp(self.state["log_stride"][0])
        pulls = forces[:, self.moved] @ before
        # Rare huge gradients would shrink every step to suit them.
        sizes = np.linalg.norm(pulls, axis=1, keepdims=True)
        pulls *= np.minimum(1, 2 * np.median(sizes) / sizes.clip(1e-300))
        square = pulls.T @ pulls / len(pulls)
        weight = len(pulls) / (len(pulls) + 2 * len(square))
        precision = weight * square + (1 - weight) * np.diag(square.diagonal())
        precision += 0.01 * np.eye(len(square))
        self.state["scale"][block] = before @ np.linalg.cholesky(np.linalg.inv(precision))
        self.state["log_stride"][0] = -0.5


class Chain:
    """One chain. `positions` (draws, coordinates, subjects) and `hypers` are its kept draws."""

    def __init__(
        self,
        layout: Layout,
        hierarchy: Hierarchy,
        settings: Settings,
        pilot: Pilot,
        number: int,
        work: Work,
    ) -> None:
        self.hierarchy, self.settings, self.pilot, self.work = hierarchy, settings, pilot, work
        self.rng = generator(settings.seed, "chain", number)
        count = len(layout.subjects)
        self.covariates = covariate_matrix(layout)
        self.lanes = lanes = Lanes(layout.kernel, np.arange(count), hierarchy.varying, _JUMPS)
        lanes.set("covariates", self.covariates.T)
        lanes.state["is_real"] = (np.arange(lanes.width) < count) * 1.0
        self.precision, self.shift = pilot.precision, pilot.shift
        self.hyper, spreads = self._start()
        sides = (True, False) if hierarchy.varying else (True,)
        self.group_moves = [_GroupMove(hierarchy, carrying, spreads) for carrying in sides]
        self.kicks = int(_E("SK", 2))
        self._kept = {
            "position": aligned((BLOCK, layout.size, lanes.width)),
            "good_probe": aligned((BLOCK, 2 * layout.size, lanes.width)),
            "hyper": np.zeros((BLOCK, len(self.hyper))),
        }
        self.thinning = 1

    def _start(self) -> tuple[np.ndarray, np.ndarray]:
        """Subjects at optima and the group around them; also rough SDs of the group's unknowns."""
        hierarchy, lanes, varying = self.hierarchy, self.lanes, self.hierarchy.varying
        for _ in range(50):
            dice = self.rng.random((lanes.count, 1))
            points = sweeps.choose_starts(self.pilot.optima, dice)[:, :, 0]
            spread = np.hypot(points.std(axis=1), 0.1 * self.pilot.widths)
            centre = np.quantile(points, self.rng.uniform(0.2, 0.8), axis=1)
            guesses = {"mean": centre, "sd": spread * np.exp(self.rng.uniform(-0.4, 0.4))}
            hyper, spreads = np.empty((2, len(hierarchy.hypers)))
            for i, (role, row, _, prior) in enumerate(hierarchy.hypers):
                guess = prior.bounds.to_free(guesses[role][row]) if role in guesses else np.nan
                low, middle, high = prior.quantile([1e-4, 0.5, 1 - 1e-4])
                hyper[i] = np.clip(guess, low, high) if np.isfinite(guess) else middle
                own = spread[row] if prior.bounds.link == "identity" else 0.7
                spreads[i] = min(own / math.sqrt(lanes.count), prior.centre_and_width[1])
            points[varying:] = hierarchy.moments_at(hyper[:, None], self.covariates)[0][
                varying:, :, 0
            ]
            lanes.start_at(points)
            if np.isfinite(lanes.state["log_lik"]).all():
                return hyper, spreads
        raise FitError(
            "No value of the shared parameters was found at which every subject has a finite "
            "likelihood. Bound them, or let them vary between subjects."
        )

    def _tape(self, adapts: bool) -> Tape:
        hierarchy, lanes = self.hierarchy, self.lanes
        arrays = {**lanes.state, "hyper": self.hyper}
        arrays |= {f"kept_{name}": Ticking(kept) for name, kept in self._kept.items()}  # type: ignore[misc]
        calls: sweeps.Calls = []
        if hierarchy.varying:
            moves = subject_moves(hierarchy.size, hierarchy.varying, None)
            calls += [(refresh(hierarchy), arrays), *lanes.calls(moves, self.kicks)]
        for move in self.group_moves:
            calls += move.calls(lanes, self.hyper)
        copied = (("position", hierarchy.size), ("good_probe", 2 * hierarchy.size))
        copier = sweeps.copier(copied[: 1 + adapts], (("hyper", len(self.hyper)),))
        return Tape([*calls, (copier, arrays)], lanes.width)

    def _run(self, count: int, adapts: bool = False) -> list[np.ndarray]:
        """`count` draws of the positions and hypers; in warm-up, of the probes and forces too."""
        lanes, tape, thinning = self.lanes, self._tape(adapts), self.thinning
        kept = [self._kept["position"][..., : lanes.count], self._kept["hyper"]]
        if adapts:
            kept += [
                self._kept["good_probe"][..., : lanes.count],
                *(m.forces for m in self.group_moves),
            ]
        parts = []
        for done in range(0, count * thinning, BLOCK):
            ticks = min(BLOCK, count * thinning - done)
            noises = [(move.noise, move.dice) for move in self.group_moves]
            for normal, uniform in [(lanes.normal, lanes.uniform), *noises]:
                self.rng.standard_normal(out=normal[:ticks])
                self.rng.random(out=uniform[:ticks])
            lanes.set_rate(done if adapts else None)
            tape.run(ticks)
            parts.append([each[(-done - 1) % thinning : ticks : thinning].copy() for each in kept])
            self.work.advance(ticks)
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def warm_up(self) -> None:
        lanes, varying, widths = self.lanes, self.hierarchy.varying, self.pilot.widths
        modes = sweeps.distinct_optima(self.pilot.optima, widths)[:, :varying]
        own = self.precision[:, :varying, :varying] + np.diag(widths[:varying] ** -2.0)
        draws, root = modes[:, :, :1], np.linalg.cholesky(np.linalg.inv(own))
        *fitted, last = sweeps.windows(self.settings.tune or _TUNE)
        self.work.expect(sum(fitted) + last)
        for count in [*fitted, 0]:
            lanes.set("site_precision", self.precision)
            lanes.set("site_shift", self.shift)
            if varying:
                lanes.set_archive(draws, modes, root)
            positions, _, probes, *forces = self._run(count or last, adapts=True)
            if count:
                settled = count // 4
                draws = np.ascontiguousarray(positions[settled:, :varying].T)
                root = sweeps.spread_root(draws, root)
                self._refit_sites(np.ascontiguousarray(probes[settled:].T))
                for move, seen in zip(self.group_moves, forces, strict=True):
                    move.adapt(seen[settled:])

    def _refit_sites(self, probes: np.ndarray) -> None:
        """Regress each subject's likelihood gradient on its position: (subjects, 2 x size, draws)."""
        size, widths = self.hierarchy.size, self.pilot.widths
        means = probes.mean(axis=2)
        points, slopes = np.split(probes - means[..., None], 2, axis=1)
        scatter = points @ points.mT
        steadying = np.eye(size) * (scatter * 2 / probes.shape[2] + 1e-12 * widths**2)
        fitted = np.linalg.solve(
            scatter + steadying, steadying @ self.precision - points @ slopes.mT
        )
        precision = sweeps.clip_eigenvalues(fitted, widths, 0)
        shift = means[:, size:] + np.matvec(precision, means[:, :size])
        # A subject whose glides were all refused has shown no gradient yet.
        has_probes = probes.any(axis=1).all(axis=1)
        self.precision = np.where(has_probes[:, None, None], precision, self.precision)
        self.shift = np.where(has_probes[:, None], shift, self.shift)

    def sample(self) -> None:
        """Warm up, then go on until this chain holds its share of a good sample."""
        settings = self.settings
        self.work.expect(settings.draws)
        self.warm_up()
        self.positions, self.hypers = self._run(settings.draws)
        wanted = min(_GOOD_CHAINS_ESS / settings.chains, settings.draws / 4)
        while plain_ess(self.hypers.T[:, None]).min() < wanted and self.can_double(share=0.25):
            self.double()

    def can_double(self, share: float = 1) -> bool:
        return 2 * self.thinning * self.settings.draws <= share * self.settings.max_sweeps

    def double(self) -> None:
        """Run as long again, and keep every other draw."""
        self.work.expect(self.settings.draws * self.thinning)
        later = self._run(self.settings.draws)
        self.positions, self.hypers = (
            np.concatenate(pair)[1::2].copy()
            for pair in zip((self.positions, self.hypers), later, strict=True)
        )
        self.thinning *= 2
