"""Whether two programs found the same answer. Each check gives (passed, what was seen)."""

import numpy as np

Verdict = tuple[bool, str]


def pooled(runs: list[dict], labels: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means, SDs and ESS over seeds, leaving out runs with a stuck chain if any other is left."""
    mixed = [run for run in runs if run["r_hat"] < 1.1] or runs
    mean, sd, ess, _ = np.array([[run["posterior"][k] for k in labels] for run in mixed]).T
    return np.average(mean, 1, ess), np.average(sd, 1, ess), ess.sum(axis=1)


def posteriors(ours: dict, peer: dict) -> Verdict:
    """Every mean within 0.1 posterior SD plus four Monte Carlo errors; SDs within 10% typically."""
    labels = list(peer["runs"][0]["posterior"])
    if missing := set(labels) - set(ours["runs"][0]["posterior"]):
        return False, f"no estimate of {min(missing)}"
    (mean, sd, ess), (peer_mean, peer_sd, peer_ess) = (
        pooled(result["runs"], labels) for result in (ours, peer)
    )
    distance = np.abs(mean - peer_mean) / np.sqrt((sd**2 + peer_sd**2) / 2)
    allowed = 0.1 + 4 * np.sqrt(1 / ess + 1 / peer_ess)
    width = np.median(sd / peer_sd)
    passed = (distance <= allowed).all() and abs(width - 1) < 0.1
    return bool(passed), f"means within {distance.max():.2f} SD, SDs x{width:.2f}"


def subjects(ours: dict, peer: dict) -> Verdict:
    """As `posteriors`. A sampler can miss a subject's mode, so quadrature settles a dispute."""
    passed, seen = posteriors(ours, peer)
    if passed or "exact" not in ours:
        return passed, seen
    (passed, our_gap), (_, peer_gap) = (posteriors(side, ours["exact"]) for side in (ours, peer))
    return passed, f"against quadrature, our {our_gap}; the peer's {peer_gap}"


def maxima(ours: dict, peer: dict) -> Verdict:
    """Random starts miss some subjects' best mode on both sides: ours must miss no more often."""
    gain = np.array([ours["log_lik"][name] - best for name, best in peer["log_lik"].items()])
    better, worse = (gain > 0.01).sum(), (gain < -0.01).sum()
    return bool(worse <= better), f"{better} higher, {worse} lower of {len(gain)}"


def elpd(ours: dict, peer: dict) -> Verdict:
    if peer["elpd_loo"] is None:
        return False, "not on the same draws"
    difference = abs(ours["elpd_loo"] - peer["elpd_loo"])
    return difference < 0.01, f"elpd within {difference:.1g}"


def rewards(ours: dict, peer: dict) -> Verdict:
    difference = abs(ours["reward_rate"] - peer["reward_rate"])
    return difference < 0.01, f"reward rate within {difference:.3f}"
