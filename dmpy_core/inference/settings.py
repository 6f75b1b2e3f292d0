"""How a fit is made. Each option's default, limits and meaning are declared here alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal, get_args

from pydantic import Field

from dmpy_core.errors import ConfigError, did_you_mean, require_known, whole_number

IndividualMethod = Literal["mcmc", "mle", "map", "vi"]
HierarchicalMethod = Literal["mcmc", "vi", "em"]
Sampler = Literal["auto", "nuts", "sweeps"]

POINT_METHODS = ("mle", "map", "em")
# By whether the fit is hierarchical.
METHODS = {False: get_args(IndividualMethod), True: get_args(HierarchicalMethod)}
_LIMITS = {
    "chains": (1, 64),
    "draws": (20, 100_000),
    "tune": (0, 100_000),
    "starts": (1, 10_000),
    "max_sweeps": (20, 100_000_000),
    "seed": (0, 2**63),
}


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options that `dm.fit` and the config's `fit:` section have in common."""

    chains: Annotated[int, Field(description="Chains of a sampler.")] = 4
    draws: Annotated[int, Field(description="Draws kept of each chain.")] = 1000
    tune: Annotated[int | None, Field(description="Warm-up steps; automatic if unset.")] = None
    starts: Annotated[
        int | None, Field(description="Starting points of the search; automatic if unset.")
    ] = None
    max_sweeps: Annotated[int, Field(description="A chain's budget for reaching convergence.")] = (
        64_000
    )
    sampler: Annotated[
        Sampler, Field(description="`auto` sweeps over subjects, and turns to NUTS if need be.")
    ] = "auto"
    correlated: Annotated[
        bool, Field(description="Estimate correlations between parameters across subjects.")
    ] = False


@dataclass(frozen=True)
class Settings(FitOptions):
    """All the arguments of `dm.fit` that decide its numbers. A wrong one raises `ConfigError`."""

    method: str = "mcmc"
    hierarchical: bool = False
    seed: int = 0
    effects: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("hierarchical", "correlated"):
            if getattr(self, name) not in (True, False):
                raise ConfigError(f"{name} is {getattr(self, name)!r}. Give True or False.")
            object.__setattr__(self, name, bool(getattr(self, name)))
        allowed = METHODS[self.hierarchical]
        if self.method not in allowed:
            raise ConfigError(
                f"method is {self.method!r}.{did_you_mean(self.method, allowed)} "
                f"Individual fits take {', '.join(METHODS[False])}; hierarchical fits take "
                f"{', '.join(METHODS[True])}."
            )
        if self.sampler not in get_args(Sampler):
            raise ConfigError(f"sampler is {self.sampler!r}. Use 'auto', 'nuts' or 'sweeps'.")
        if self.correlated and not self.hierarchical:
            raise ConfigError("Correlations across subjects need hierarchical=True.")
        for name, (least, most) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None or name not in ("tune", "starts"):
                object.__setattr__(self, name, whole_number(name, value, least, most))

    @classmethod
    def check_names(cls, options: Iterable[str]) -> None:
        """Refuse any keyword that is no setting."""
        known = [each.name for each in fields(cls)]
        require_known(options, known, "fit is given the option", "its options")

    @property
    def level(self) -> str:
        """The `level` of the tables: "hierarchical" or "individual"."""
        return "hierarchical" if self.hierarchical else "individual"
