import numpy as np
import pytest
from scipy import integrate

import dmpy_core as dm
from dmpy_core.graph.nodes import compute, leaf
from dmpy_core.language.priors import FAMILIES

PRIORS = """
    Normal(0.3,2) Normal(mu=1,tau=4) StudentT(4,mu=1,sigma=2) Cauchy(-1,2) Laplace(0.5,2)
    Logistic(1,0.5) Gumbel(0.5,2) TruncatedNormal(1,2,lower=0,upper=3) Uniform(-1,4)
    Triangular(0,3,0.5) VonMises(0.5,2) HalfNormal(2) HalfStudentT(3,2) HalfCauchy(2)
    LogNormal(0.5,0.8) Exponential(2) Exponential(scale=2) Gamma(2,0.5) Gamma(mu=2,sigma=1)
    InverseGamma(3,2) InverseGamma(mu=1,sigma=0.5) ChiSquared(3) Weibull(1.5,2) Wald(1,2)
    Pareto(2,0.1) Beta(2,3) Beta(mu=0.3,sigma=0.1) Kumaraswamy(2,3) LogitNormal(0.5,1.2)
""".split()  # noqa: SIM905


def test_every_family_is_compared():
    assert {text.partition("(")[0] for text in PRIORS} == set(FAMILIES)


@pytest.mark.parametrize("text", PRIORS)
def test_density_is_pymcs_whole_and_truncated(text):
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    name, _, arguments = text.partition("(")
    x, free = pt.dvector(), leaf("parameter", "x")
    log_density = pm.logp(eval(f"pm.{name}.dist({arguments}"), x)
    theirs = pytensor.function([x], log_density, mode=pytensor.Mode("py", None))
    grid = np.linspace(0.2, 0.9, 2001)
    mass = integrate.simpson(np.exp(theirs(grid)), x=grid)
    for bounds, kept in [((None, None), 1), ((0.2, 0.9), mass)]:
        prior, points = dm.Parameter(*bounds, prior=text).individual, grid[100:-100:200]
        on_natural_scale = prior.log_density(free) - prior.bounds.log_jacobian(free)
        (ours,) = compute([on_natural_scale], {free: prior.bounds.to_free(points)})
        difference = ours - theirs(points)
        assert np.ptp(difference) < 1e-6  # PyMC holds some arguments in single precision
        assert difference[0] - prior.log_mass == pytest.approx(-np.log(kept), abs=1e-3)
