"""NumPyro: `lax.scan` in float64, each whole chain one compiled program on a core of its own."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import NUTS, init_to_uniform
from numpyro.infer.util import potential_energy

from benchmarks.peers.arrays import LIKELIHOODS, Library, lay_out
from benchmarks.peers.large_models import LARGE_MODELS
from benchmarks.peers.sampler import CHAINS, Draws, Sampler
from benchmarks.timing import seconds_per_call, timed
from benchmarks.workloads import parse_prior

numpyro.set_host_device_count(CHAINS)
numpyro.enable_x64()


def scan(step, starts, sequences, constants):
    def body(states, trial):
        return step(*trial, *states, *constants), states

    return jax.lax.scan(body, starts, sequences)[1]


JAX = Library(scan, jnp.exp, jnp.log, jax.nn.softplus, jax.nn.sigmoid, jnp.maximum, jnp.zeros_like)


class Peer(Sampler):
    gradient_needs_compile = False

    def lay_out(self, data, length=0):
        if self.workload.name in LARGE_MODELS:
            return LARGE_MODELS[self.workload.name][0](data)
        return lay_out(self.workload.name, data, length)

    def likelihood(self, arrays, values):
        if self.workload.name in LARGE_MODELS:
            return LARGE_MODELS[self.workload.name][1](arrays, *values)
        return LIKELIHOODS[self.workload.name](JAX, arrays, *values)

    def hierarchy(self, arrays):
        mean = numpyro.sample("mean", dist.Normal(*self.mean_prior))
        sd = numpyro.sample("sd", dist.HalfNormal(self.sd_prior))
        prior = dist.Normal(*self.effect_prior(mean, sd)).expand(self.shape)
        unbounded = self.unbounded(mean, sd, numpyro.sample("effect", prior))
        numpyro.factor("choices", self.likelihood(arrays, self.natural(unbounded, jnp.exp)))

    def individual(self, arrays):
        values = []
        for name, p in self.workload.parameters.items():
            family, arguments = parse_prior(p.prior)
            prior = getattr(dist, family)(*arguments)
            if family == "Normal" and p.lower is not None:
                prior = dist.TruncatedNormal(*arguments, low=p.lower, high=p.upper)
            values.append(numpyro.sample(name, prior))
        numpyro.factor("choices", self.likelihood(arrays, values))

    def chain(self, key, arrays):
        # `MCMC.run` does the same, but does not let compiling be timed apart from sampling.
        model = self.individual if self.centred is None else self.hierarchy
        kernel = NUTS(model, init_strategy=init_to_uniform(radius=1))

        def transition(state, _):
            state = kernel.sample(state, (arrays,), {})
            return state, (state.z, state.num_steps)

        start = kernel.init(key, self.tune, None, (arrays,), {})
        positions, steps = jax.lax.scan(transition, start, length=self.tune + self.draws)[1]
        kept = jax.tree.map(lambda x: x[self.tune :], positions)
        return jax.vmap(kernel.postprocess_fn((arrays,), {}))(kept), steps

    def arguments(self, seed, data):
        keys = jax.random.split(jax.random.PRNGKey(seed), CHAINS)
        return keys, self.lay_out(data, self.longest)

    def compile(self):
        chains = jax.pmap(self.chain, in_axes=(0, None))
        self.chains = chains.lower(*self.arguments(0, self.template)).compile()

    def sample(self, seed, data):
        arguments = self.arguments(seed, data)
        (draws, steps), seconds = timed(lambda: jax.device_get(self.chains(*arguments)))
        cost = seconds, int(steps[:, : self.tune].sum()), int(steps[:, self.tune :].sum())
        if self.centred is None:
            return Draws(*cost, np.stack([draws[name] for name in self.workload.parameters], 2))
        return Draws(*cost, *self.hierarchy_draws(draws["mean"], draws["sd"], draws["effect"]))

    def gradient_seconds(self):
        repeats = 10  # Inside one program, as in NUTS, so that dispatch is not counted.

        @jax.jit
        def descend(position, arrays):
            def step(position, _):
                energy, gradient = jax.value_and_grad(
                    lambda z: potential_energy(self.hierarchy, (arrays,), {}, z)
                )(position)
                return jax.tree.map(lambda z, g: z - 1e-9 * g, position, gradient), energy

            return jax.lax.scan(step, position, length=repeats)

        group = jnp.zeros(self.shape[0])
        position = {"mean": group, "sd": group, "effect": jnp.zeros(self.shape)}
        arrays = jax.device_put(self.lay_out(self.data))
        return seconds_per_call(lambda: jax.block_until_ready(descend(position, arrays))) / repeats

    def log_likelihood(self, values):
        return float(self.likelihood(self.lay_out(self.data), jnp.asarray(values)))
