"""Stan: `--O1`, no range checks, one vectorised likelihood call per subject and response."""

import os
import re
import sys
from pathlib import Path

import cmdstanpy
import numpy as np

from benchmarks.peers.sampler import CHAINS, Draws, Sampler
from benchmarks.timing import timed
from benchmarks.workloads import parse_prior

SOURCES = Path(__file__).parent / "stan"
FAMILIES = ["Normal", "Beta", "Gamma"]

# What activating the conda environment would do, with Stan's own -O3 in place of conda's -O2.
PREFIX = Path(sys.prefix)
os.environ["PATH"] = f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}"
os.environ["CXX"] = str(next((PREFIX / "bin").glob("*-*++")))
os.environ["CXXFLAGS"] = "-DSTAN_NO_RANGE_CHECKS"
cmdstanpy.set_cmdstan_path(str(PREFIX / "bin" / "cmdstan"))
cmdstanpy.disable_logging()


class Peer(Sampler):
    def compile(self):
        level = "individual" if self.centred is None else "hierarchical"
        likelihood = (SOURCES / f"{self.workload.name}.stan").read_text()
        code = f"functions {{\n{likelihood}}}\n{(SOURCES / f'{level}.stan').read_text()}"
        program = self.cache / f"{self.workload.name}_{level}.stan"
        if not program.exists() or program.read_text() != code:
            program.write_text(code)
        self.model = cmdstanpy.CmdStanModel(stan_file=program, stanc_options={"O1": True})

    def inputs(self, data):
        parameters = self.workload.parameters.values()
        priors = [parse_prior(p.prior) for p in parameters]
        columns = data[list(self.workload.columns)].to_numpy().T
        trials = data.groupby("subject", sort=False).size().to_numpy()
        return {
            "P": len(parameters),
            "S": len(trials),
            "C": len(columns),
            "N": len(data),
            "trials": trials,
            "columns": columns,
            "low": [p.bounds[0] for p in parameters],
            "high": [p.bounds[1] for p in parameters],
            "centred": self.is_centred.astype(int),
            "mean_prior": self.mean_prior,
            "sd_prior": self.sd_prior,
            "family": [FAMILIES.index(family) + 1 for family, _ in priors],
            "prior": [arguments for _, arguments in priors],
        }

    def sample(self, seed, data):
        inputs = self.inputs(data)
        fit, seconds = timed(
            lambda: self.model.sample(
                inputs,
                chains=CHAINS,
                parallel_chains=CHAINS,
                iter_warmup=self.tune,
                iter_sampling=self.draws,
                save_warmup=True,
                inits=1.0,
                seed=seed,
                show_progress=False,
            )
        )
        steps = fit.draws(inc_warmup=True)[:, :, fit.column_names.index("n_leapfrog__")]
        cost = seconds, int(steps[: self.tune].sum()), int(steps[self.tune :].sum())
        draws = {k: x.reshape(CHAINS, -1, *x.shape[1:]) for k, x in fit.stan_variables().items()}
        if self.centred is None:
            return Draws(*cost, draws["p"])
        return Draws(*cost, *self.hierarchy_draws(draws["mu"], draws["sigma"], draws["effect"]))

    def gradient_seconds(self):
        # Steps too small to turn, so the time that Stan reports is nearly all gradients.
        fit = self.model.sample(
            self.inputs(self.data),
            chains=1,
            iter_warmup=0,
            iter_sampling=max(2, 1000 // self.shape[1]),
            adapt_engaged=False,
            step_size=1e-6,
            max_treedepth=6,
            inits=0.0,
            seed=0,
            show_progress=False,
        )
        output = Path(fit.csv_files[0]).read_text()
        seconds = float(re.search(r"(\S+) seconds \(Sampling\)", output)[1])
        return seconds / (fit.method_variables()["n_leapfrog__"] + 1).sum()

    def log_likelihood(self, values):
        self.compile()
        subjects = [rows for _, rows in self.data.groupby("subject", sort=False)]
        total = 0.0
        for p, rows in zip(np.transpose(values), subjects, strict=True):
            inputs = self.inputs(rows) | {"family": [0] * len(p)}
            total += self.model.log_prob({"p": p}, inputs, jacobian=False, sig_figs=18)["lp__"][0]
        return float(total)
