"""One chain of a hierarchy. It adapts by itself, so it can run in a job of its own."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from dmpy_core.engine.compiler import Tape, Ticking
from dmpy_core.engine.program import WIDTH, aligned
from dmpy_core.errors import FitError
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix
from dmpy_core.inference.mcmc import sweeps
from dmpy_core.inference.mcmc.group_moves import folded, group_move, refresh
from dmpy_core.inference.mcmc.subject_moves import subject_moves
from dmpy_core.inference.mcmc.sweeps import BLOCK, Lanes, Round
from dmpy_core.inference.optimize.pilot import Pilot
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.statistics.convergence import plain_ess
from dmpy_core.support.parallel import Work, generator

_TUNE = 250
_GROUP_TRAJECTORY = 2.6  # in SDs of the group's unknowns, given what a move holds still
_HARD_SHARE = 0.06
_GOOD_CHAINS_ESS = 600


class _GroupMove:
    """The arrays of one group move. `scale` turns momenta into steps."""

    def __init__(
        self, hierarchy: Hierarchy, carrying: bool, hyper: np.ndarray, spreads: np.ndarray
    ) -> None:
        count = len(spreads)
        self.move, self.carrying, self.kicks = group_move(hierarchy, carrying), carrying, 2
        # Holding the subjects still would hold what they share.
        self.moved = [
            i
            for i, h in enumerate(hierarchy.hypers)
            if carrying or h.coordinate < hierarchy.varying
        ]
        self.state = {name: np.zeros(count) for name in ("trial", "push", "force")}
        self.state |= {"height": np.zeros(1), "log_stride": np.full(1, -1.0)}
        self.state["signs"] = np.ones(count)
        spreads = spreads * np.where(folded(hierarchy, carrying), np.exp(hyper.clip(max=50)), 1)
        self.state["scale"] = np.zeros((count, count))
        self.state["scale"][self.moved, self.moved] = spreads[self.moved]
        self.noise, self.dice = np.zeros((BLOCK, count)), np.zeros((BLOCK, 2))
        # For each sweep, the gradient and then the signs of the folded unknowns.
        self.seen = np.zeros((BLOCK, 2, count))

    def calls(self, lanes: Lanes, hyper: np.ndarray) -> sweeps.Calls:
        """One leapfrog trajectory."""
        arrays = {**lanes.arrays, **self.state, "hyper": hyper, "longest": np.full(1, 0.5)}
        arrays |= {"noise": Ticking(self.noise), "dice": Ticking(self.dice)}
        first, middle, last = (
            arrays | {"shares": np.array(x)} for x in ([0.5, 1], [1.0, 1], [0.5, 0])
        )
        calls: sweeps.Calls = [
            (self.move.begin, arrays),
            (self.move.kick, first | {"force": Ticking(self.seen[:, 0])}),
        ]
        for each in [middle] * (self.kicks - 1) + [last]:
            calls += [(lanes.kernel.gradient, arrays)] * self.carrying + [(self.move.kick, each)]
        noting = sweeps.copier((), (("signs", len(hyper)),))
        kept = arrays | {"kept_signs": Ticking(self.seen[:, 1])}
        return [*calls, (self.move.finish, arrays), (noting, kept)]

    def adapt(self, seen: np.ndarray) -> None:
        """The mean square of the gradient is the precision of what the move samples."""
        block = np.ix_(self.moved, self.moved)
        before = self.state["scale"][block]
        pulls = np.nan_to_num(seen[:, 0, self.moved] @ before, posinf=0, neginf=0)
        # Rare huge gradients would shrink every step to suit them.
        typical = np.median(np.abs(pulls), axis=0).clip(0.03)
        pulls = pulls.clip(-4 * typical, 4 * typical)
        square = pulls.T @ pulls / len(pulls)
        weight = len(pulls) / (len(pulls) + 4 * len(square))
        precision = weight * square + np.diag((1 - weight) * square.diagonal() + 1e-3)
        self.state["scale"][block] = before @ np.linalg.cholesky(np.linalg.inv(precision))
        self.state["log_stride"][0] = max(self.state["log_stride"][0], -1)

    def plan(self, seen: np.ndarray) -> None:
        """Choose the length of a trajectory, once the steps are about right."""
        turn_per_kick = np.pi * (seen[1:, 1] != seen[:-1, 1]).mean(axis=0) / self.kicks
        stride = math.exp(self.state["log_stride"][0])
        self.kicks = min(max(round(_GROUP_TRAJECTORY / stride), 1), 6 if self.carrying else 8)
        # A signed SD that turns through more than a quarter comes back to the same size.
        turn = (turn_per_kick * self.kicks).clip(np.pi / 2)
        self.state["scale"] *= (np.pi / 2 / turn)[:, None]


class Chain:
    """One chain. `positions` (draws, coordinates, subjects) and `hypers` are its kept draws.

    The subjects that mix worst move to the first lanes, where they get further moves; `order`
    says whose each lane is.
    """

    def __init__(
        self,
        space: ParameterSpace,
        hierarchy: Hierarchy,
        settings: Settings,
        pilot: Pilot,
        number: int,
        work: Work,
    ) -> None:
        self.hierarchy, self.settings, self.pilot, self.work = hierarchy, settings, pilot, work
        self.rng = generator(settings.seed, "chain", number)
        self.order, self.covariates = np.arange(len(space.subjects)), covariate_matrix(space)
        self.lanes = Lanes(space.kernel, self.order, hierarchy.varying, [Round(2), Round()])
        self.lanes.set("covariates", self.covariates.T)
        self.precision, self.shift = pilot.precision, pilot.shift
        self.hyper, spreads = self._start()
        sides = (True, False) if hierarchy.varying else (True,)
        self.group_moves = [
            _GroupMove(hierarchy, carrying, self.hyper, spreads) for carrying in sides
        ]
        self._kept = {
            name: aligned((BLOCK, space.size, self.lanes.width))
            for name in ("position", "gradient")
        }
        self._kept["hyper"] = np.zeros((BLOCK, len(self.hyper)))
        own = np.s_[: hierarchy.varying]
        self._modes = sweeps.distinct_optima(pilot.optima, pilot.widths)[:, own]
        precision = self.precision[:, own, own] + np.diag(pilot.widths[own] ** -2.0)
        self._root = np.linalg.cholesky(np.linalg.inv(precision))
        self._set_proposals(self._modes[:, :, :1])
        self.thinning, self._is_hard = 1, np.False_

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

    @property
    def position(self) -> np.ndarray:
        """(coordinates, subjects), now."""
        return self.lanes.state["position"][:, self.order.argsort()]

    @cached_property
    def _tape(self) -> Tape:
        hierarchy, lanes = self.hierarchy, self.lanes
        lanes.state["is_real"] = (np.arange(lanes.width) < lanes.count)[None] * 1.0
        arrays = {**lanes.arrays, "hyper": self.hyper}
        arrays |= {f"kept_{name}": Ticking(kept) for name, kept in self._kept.items()}
        calls: sweeps.Calls = []
        if hierarchy.varying:
            moves = subject_moves(hierarchy.size, hierarchy.varying, None)
            calls += [(refresh(hierarchy), arrays), *lanes.calls(moves)]
        for move in self.group_moves:
            calls += move.calls(lanes, self.hyper)
        copied = (("position", hierarchy.size), ("gradient", hierarchy.size))
        return Tape(
            [*calls, (sweeps.copier(copied, (("hyper", len(self.hyper)),)), arrays)], lanes.width
        )

    def _run(self, count: int, adapts: bool = False, learns: bool = False) -> list[np.ndarray]:
        """`count` draws of the positions and hypers; to learn from, the gradients too."""
        lanes, tape, thinning = self.lanes, self._tape, self.thinning
        self.work.expect(count * thinning)
        sources: list[tuple[np.ndarray, Any]] = [
            (self._kept["position"], self.order.argsort()),
            (self._kept["hyper"], np.s_[:]),
        ]
        if learns:
            sources += [
                (self._kept["gradient"], sources[0][1]),
                *((m.seen, np.s_[:]) for m in self.group_moves),
            ]
        parts = []
        for done in range(0, count * thinning, BLOCK):
            ticks = min(BLOCK, count * thinning - done)
            for move in self.group_moves:
                self.rng.standard_normal(out=move.noise[:ticks])
                self.rng.random(out=move.dice[:ticks])
            lanes.draw_noise(self.rng, ticks)
            lanes.set_rate(done if adapts else None)
            tape.run(ticks)
            wanted = np.s_[(-done - 1) % thinning : ticks : thinning]
            parts.append([np.array(kept[wanted][..., columns]) for kept, columns in sources])
            self.work.advance(ticks)
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _set_proposals(self, draws: np.ndarray) -> None:
        self.lanes.set("site_precision", self.precision[self.order])
        self.lanes.set("site_shift", self.shift[self.order])
        if self.hierarchy.varying:
            self.lanes.set_archive(*(each[self.order] for each in (draws, self._modes, self._root)))

    def _learn(self, history: list[np.ndarray], plans: bool = False) -> None:
        """Refit every proposal to a stretch of warm-up."""
        positions, _, gradients, *forces = (each[len(each) // 5 :] for each in history)
        draws = np.ascontiguousarray(positions.T)
        varying = draws[:, : self.hierarchy.varying]
        self._root = sweeps.spread_root(varying, self._root)
        self._refit_sites(draws, np.ascontiguousarray(gradients.T))
        for move, seen in zip(self.group_moves, forces, strict=True):
            move.adapt(seen)
            if plans:
                move.plan(seen)
        if plans and self.hierarchy.varying:
            self._plan_rounds(varying)
        self._set_proposals(varying)

    def _refit_sites(self, points: np.ndarray, slopes: np.ndarray) -> None:
        """Regress each subject's likelihood gradient on its position: (subjects, size, draws)."""
        widths, slopes = self.pilot.widths, np.nan_to_num(slopes, posinf=0, neginf=0)
        centre = points.mean(axis=2)
        offsets = points - centre[..., None]
        scatter = offsets @ offsets.mT
        steadying = np.eye(len(widths)) * (scatter * 2 / points.shape[2] + 1e-12 * widths**2)
        fitted = np.linalg.solve(
            scatter + steadying, steadying @ self.precision - offsets @ slopes.mT
        )
        self.precision = sweeps.clip_eigenvalues(fitted, widths, 0)
        self.shift = slopes.mean(axis=2) + np.matvec(self.precision, centre)

    def _plan_rounds(self, draws: np.ndarray) -> None:
        old, count = self.lanes, len(self.order)
        step = float(np.exp(np.median(old.state["log_step"][0, :count])))
        kicks = min(max(round(sweeps.LONGEST_GLIDE / (2 * math.atan(step / 2))), 2), 6)
        # Slowness is seen as small moves from draw to draw, relative to the spread.
        jumps = np.diff(draws, axis=2)
        moved = np.vecdot(jumps, jumps) / (draws.var(axis=2) * draws.shape[2]).clip(1e-300)
        is_multimodal = (self._modes != self._modes[:, :, :1]).any(axis=(1, 2))
        ease = moved.min(axis=1) / (1 + is_multimodal)
        order, hard = (
            np.argsort(ease, kind="stable"),
            WIDTH * math.ceil(count * _HARD_SHARE / WIDTH),
        )
        self._is_hard = ease.min() < 0.3
        rounds = [Round(kicks), Round(period=4)]
        if ease.min() < 0.7:
            rounds += [Round(0, hard)] + [Round(kicks, hard), Round(0, hard)] * self._is_hard.item()
        self.lanes = Lanes(old.kernel, order, old.varying, rounds)
        self.lanes.copy_from(old, self.order.argsort()[order])
        self.order = order
        del self._tape

    def warm_up(self) -> None:
        *fitted, last = sweeps.windows(self.settings.tune or _TUNE)
        for count in fitted:
            self._learn(self._run(count, adapts=True, learns=True), plans=count == fitted[-1])
        if self._is_hard:
            # Jumps between modes need an archive that has seen them all.
            self._learn(self._run(3 * fitted[-1], adapts=True, learns=True), plans=True)
        self._run(last, adapts=True)

    def sample(self) -> None:
        """Warm up, then go on until this chain holds its share of a good sample."""
        draws = self.settings.draws
        wanted = min(_GOOD_CHAINS_ESS / self.settings.chains, draws / 4)
        self.warm_up()
        self.positions, self.hypers = self._run(draws)
        ess = self._worst_ess()
        if ess < wanted / 4 and self.can_double():
            # So slow a chain may have left warm-up too early: those draws count as more of it.
            for _ in range(2):
                self._learn(self._run(max(draws // 2, _TUNE), adapts=True, learns=True), plans=True)
            self._run(BLOCK, adapts=True)
            self.positions, self.hypers = self._run(draws)
            ess = self._worst_ess()
        while ess < wanted and self.can_double(share=0.25):
            self.double()
            ess = self._worst_ess()

    def _worst_ess(self) -> float:
        hardest = self.positions[:, :, self.order[:WIDTH]].reshape(len(self.hypers), -1)
        return plain_ess(np.hstack([self.hypers, hardest]).T[:, None].copy()).min()

    def can_double(self, share: float = 1) -> bool:
        return 2 * self.thinning * self.settings.draws <= share * self.settings.max_sweeps

    def double(self) -> None:
        """Run as long again, and keep every other draw."""
        later = self._run(self.settings.draws)
        self.positions, self.hypers = (
            np.concatenate(pair)[1::2].copy()
            for pair in zip((self.positions, self.hypers), later, strict=True)
        )
        self.thinning *= 2
