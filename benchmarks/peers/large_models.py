"""The NumPyro peer's likelihoods for the large models: each lays out its data, then scores them.

All that the data alone decide is computed in the layout, once.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from benchmarks.workloads import ACTIONS, GRID_HAZARDS, GRID_RATES, PLACES, WM_BETA


def by_trial(data: pd.DataFrame, *names: str) -> dict[str, np.ndarray]:
    """(trial, subject) arrays, where all subjects have as many trials."""
    data, count = data.assign(sign=2 * data["choice"] - 1), data["subject"].nunique()
    return {name: data[name].to_numpy().reshape(count, -1).T.copy() for name in ("sign", *names)}


def lay_out_working_memory(data: pd.DataFrame) -> dict[str, np.ndarray]:
    """A lane for each stimulus of each block, with the trials since it was last shown."""
    keys = ["subject", "block", "stimulus"]
    data = data.assign(time=data.groupby(keys[:2]).cumcount())
    stimuli = data.groupby(keys)
    lane, showing = stimuli.ngroup().to_numpy(), stimuli.cumcount().to_numpy()

    def padded(values) -> np.ndarray:
        array = np.zeros((showing.max() + 1, lane.max() + 1))
        array[showing, lane] = values
        return array

    return {
        "outcome": padded(data["outcome"]),
        "scored": padded(1),
        "chosen": np.stack([padded(data["choice"] == n) for n in range(ACTIONS)], axis=1),
        "gap": padded((stimuli["time"].diff() - 1).fillna(0)),
        "set_size": stimuli["set_size"].first().to_numpy(float),
        "subject": pd.factorize(stimuli["subject"].first())[0],
    }


def working_memory(d, *values):
    alpha, rho, forget, epsilon, bias, capacity = (each[d["subject"]] for each in values)
    even = 1 / ACTIONS

    def step(tables, trial):
        (q, w), (chosen, outcome, gain, kept) = tables, trial
        seen = even + kept * (w - even)
        w = seen + forget * (even - seen)
        moved = chosen * gain
        return (q + moved * alpha * (outcome - q), w + moved * (outcome - w)), (q, seen)

    def share_of_chosen(values):
        # Values lie between 0 and 1, so these cannot overflow.
        weights = [jnp.exp(WM_BETA * values[:, n]) for n in range(ACTIONS)]
        return sum(each * d["chosen"][:, n] for n, each in enumerate(weights)) / sum(weights)

    gain, kept = bias + (1 - bias) * d["outcome"], jnp.exp(d["gap"] * jnp.log1p(-forget))
    start = jnp.full(d["chosen"].shape[1:], even)
    q, w = jax.lax.scan(step, (start, start), (d["chosen"], d["outcome"], gain, kept))[1]
    share = rho * jnp.minimum(1, capacity / d["set_size"])
    p = share * share_of_chosen(w) + (1 - share) * share_of_chosen(q)
    return (d["scored"] * jnp.log(epsilon * even + (1 - epsilon) * p)).sum()


def lay_out_successor(data: pd.DataFrame) -> dict[str, np.ndarray]:
    chosen, other = (np.where(data["choice"] == n, data["right"], data["left"]) for n in (1, 0))
    data = data.assign(reached=chosen, other=other)
    return by_trial(data, "place", "reached", "other", "outcome")


def successor(d, *values):
    """A subject at a time, with slopes carried forward by hand: twice as quick as reverse."""
    places = jnp.arange(PLACES)

    def leads(subject):
        """On each trial, the chosen place's lead in value, and its slopes in three parameters."""
        (alpha, discount, reward_rate), trials = subject

        def step(tables, trial):
            (successors, rewards), (place, reached, other, outcome) = tables, trial
            here, there, elsewhere = (
                jax.lax.dynamic_index_in_dim(successors, each, keepdims=False)
                for each in (place, reached, other)
            )
            gap, errors = there - elsewhere, discount * there - here
            lead = jnp.append((gap * rewards[0]).sum(axis=1), (gap[0] * rewards[1]).sum())
            error, pe = errors[0] + (places == place), outcome - rewards[0]
            changes = [alpha * error, alpha * errors[1] + error, alpha * (errors[2] + there[0])]
            here += jnp.stack(changes)
            learned = jnp.stack([reward_rate * pe, pe - reward_rate * rewards[1]])
            successors = jax.lax.dynamic_update_index_in_dim(successors, here, place, 0)
            return (successors, rewards + (places == reached) * learned), lead

        successors = jnp.zeros((PLACES, 3, PLACES)).at[:, 0].set(jnp.eye(PLACES))
        return jax.lax.scan(step, (successors, jnp.zeros((2, PLACES))), trials)[1]

    rates, beta = jnp.stack(values[:3], axis=1), values[3]
    held = jax.lax.stop_gradient(rates)
    trials = tuple(d[name].T for name in ("place", "reached", "other", "outcome"))
    found = jax.lax.map(leads, (held, trials))
    lead = found[..., 0] + (found[..., 1:] * (rates - held)[:, None]).sum(axis=2)
    return -jax.nn.softplus(-beta[:, None] * lead).sum()


def grid(d, weight, beta):
    """A subject at a time and forward in `weight`, which keeps the grid in the cache."""
    hazards = GRID_HAZARDS[:, None]

    def expectations(weight, outcomes):
        likelihoods = np.stack([1 - GRID_RATES, GRID_RATES]) ** weight

        def step(belief, outcome):
            likelihood = likelihoods[outcome]
            by_hazard, means = jnp.stack([likelihood, GRID_RATES]) @ belief.T
            by_hazard, scale = by_hazard[:, None], 1 / by_hazard.sum()
            fresh = hazards * by_hazard * (scale / len(GRID_RATES))
            return (1 - hazards) * scale * belief * likelihood + fresh, means.sum()

        cells = len(GRID_HAZARDS), len(GRID_RATES)
        return jax.lax.scan(step, jnp.full(cells, 1 / np.prod(cells)), outcomes)[1]

    def with_slope(subject):
        return jax.jvp(lambda weight: expectations(weight, subject[1]), subject[:1], (1.0,))

    held = jax.lax.stop_gradient(weight)
    expected, slope = jax.lax.map(with_slope, (held, d["outcome"].T))
    expected = expected.T + slope.T * (weight - held)
    return -jax.nn.softplus(-d["sign"] * beta * (expected - 0.5)).sum()


def lay_out_regression(data: pd.DataFrame, lags: int) -> dict[str, np.ndarray]:
    """Each subject's design matrix, with its rows signed by the choice."""
    d = by_trial(data, "outcome")
    columns = [
        np.pad(kind, [(lag, 0), (0, 0)])[:-lag] * d["sign"]
        for kind in (d["sign"] * d["outcome"], d["sign"])
        for lag in range(1, lags + 1)
    ]
    return {"design": np.transpose(columns, (2, 0, 1)).astype(float).copy()}


def regression(d, *weights):
    return -jax.nn.softplus(-jnp.einsum("ks,skt->st", jnp.stack(weights), d["design"])).sum()


LARGE_MODELS = {
    "working_memory": (lay_out_working_memory, working_memory),
    "successor": (lay_out_successor, successor),
    "grid": (lambda data: by_trial(data, "outcome"), grid),
    "regression": (lambda data: lay_out_regression(data, 12), regression),
    "regression_50": (lambda data: lay_out_regression(data, 25), regression),
}
