"""PyMC: `pytensor.scan` compiled by Numba, sampled by nutpie."""

import ctypes

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt

from benchmarks.peers.arrays import LIKELIHOODS, Library, lay_out
from benchmarks.peers.sampler import CHAINS, Draws, Sampler
from benchmarks.timing import seconds_per_call, timed
from benchmarks.workloads import parse_prior


def scan(step, starts, sequences, constants):
    after = pytensor.scan(
        step,
        sequences=[sequence[:-1] for sequence in sequences],
        outputs_info=starts,
        non_sequences=constants,
        strict=True,
        return_updates=False,
        return_list=True,
    )
    return [pt.concatenate([start[None], rest]) for start, rest in zip(starts, after, strict=True)]


PYTENSOR = Library(scan, pt.exp, pt.log, pt.softplus, pt.sigmoid, pt.maximum, pt.zeros_like)


class Peer(Sampler):
    def likelihood(self, arrays, values):
        tensors = {name: pt.as_tensor(array) for name, array in arrays.items()}
        return LIKELIHOODS[self.workload.name](PYTENSOR, tensors, *values)

    def hierarchy(self, arrays):
        mean = pm.Normal("mean", *self.mean_prior)
        sd = pm.HalfNormal("sd", self.sd_prior)
        effect = pm.Normal("effect", *self.effect_prior(mean, sd), shape=self.shape)
        return self.likelihood(arrays, self.natural(self.unbounded(mean, sd, effect), pt.exp))

    def individual(self, arrays):
        values = []
        for name, p in self.workload.parameters.items():
            family, arguments = parse_prior(p.prior)
            if family == "Normal" and p.lower is not None:
                values.append(pm.TruncatedNormal(name, *arguments, lower=p.lower, upper=p.upper))
            else:
                values.append(getattr(pm, family)(name, *arguments))
        shared = {name: pt.specify_shape(pm.Data(name, x), x.shape) for name, x in arrays.items()}
        return self.likelihood(shared, values)

    def compile(self):
        arrays = lay_out(self.workload.name, self.template, self.longest)
        with pm.Model() as model:
            build = self.individual if self.centred is None else self.hierarchy
            pm.Potential("choices", build(arrays))
        self.compiled = nutpie.compile_pymc_model(model)

    def sample(self, seed, data):
        compiled = self.compiled
        if self.centred is None:
            arrays = lay_out(self.workload.name, data, self.longest)
            used = [variable.name for variable in compiled.shared_var_keys]
            compiled = compiled.with_data(**{name: arrays[name] for name in used})
        settings = {"tune": self.tune, "draws": self.draws, "chains": CHAINS, "cores": CHAINS}
        trace, seconds = timed(
            lambda: nutpie.sample(compiled, seed=seed, progress_bar=False, **settings)
        )
        steps = [int(trace[f"{phase}sample_stats"]["n_steps"].sum()) for phase in ("warmup_", "")]
        draws = {name: values.to_numpy() for name, values in trace["posterior"].items()}
        if self.centred is None:
            subject = np.stack([draws[name] for name in self.workload.parameters], axis=2)
            return Draws(seconds, *steps, subject)
        hierarchy = self.hierarchy_draws(draws["mean"], draws["sd"], draws["effect"])
        return Draws(seconds, *steps, *hierarchy)

    def gradient_seconds(self):
        # The C function that nutpie calls, so that no Python wrapper is counted.
        compiled = self.compiled
        buffers = np.zeros(compiled.n_dim), np.zeros(compiled.n_dim), np.zeros(1)
        pointers = [buffer.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for buffer in buffers]
        arguments = compiled.n_dim, *pointers, compiled.user_data.ctypes.data
        density = compiled.compiled_logp_func.ctypes
        if density(*arguments) != 0:
            raise FloatingPointError("PyMC's density is not finite at the origin.")
        return seconds_per_call(lambda: density(*arguments))

    def log_likelihood(self, values):
        symbol = pt.matrix(shape=values.shape)
        rows = [symbol[n] for n in range(len(values))]
        total = self.likelihood(lay_out(self.workload.name, self.data), rows)
        return float(total.eval({symbol: values}, mode="FAST_COMPILE"))
