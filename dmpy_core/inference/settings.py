"""How a fit is made."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from numbers import Integral

from dmpy_core.errors import ConfigError, did_you_mean

POINT_METHODS = ("mle", "map", "em")
METHODS = {False: ("mcmc", "mle", "map", "vi"), True: ("mcmc", "vi", "em")}
_LIMITS = {
    "chains": (1, 64),
    "draws": (20, 100_000),
    "tune": (0, 100_000),
    "starts": (1, 10_000),
    "max_sweeps": (20, 100_000_000),
    "seed": (0, 2**63),
}


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that decide its numbers. A `tune` or `starts` of None is automatic."""

    method: str = "mcmc"
    hierarchical: bool = False
    seed: int = 0
    chains: int = 4
    draws: int = 1000
    tune: int | None = None
    starts: int | None = None
    max_sweeps: int = 64_000
    sampler: str = "auto"
    correlated: bool = False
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
        if self.sampler not in ("auto", "nuts", "sweeps"):
            raise ConfigError(f"sampler is {self.sampler!r}. Use 'auto', 'nuts' or 'sweeps'.")
        if self.correlated and not self.hierarchical:
            raise ConfigError("Correlations across subjects need hierarchical=True.")
        for name, (least, most) in _LIMITS.items():
            value = getattr(self, name)
            if value is None and name in ("tune", "starts"):
                continue
            if not (isinstance(value, Integral) and least <= int(value) <= most):
                raise ConfigError(
                    f"{name} is {value!r}. Give a whole number from {least} to {most:,}."
                )
            object.__setattr__(self, name, int(value))

    @classmethod
    def check_names(cls, options: Iterable[str]) -> None:
        """Refuse any keyword that is no setting."""
        known = [each.name for each in fields(cls)]
        for name in options:
            if name not in known:
                raise ConfigError(f"fit has no option {name!r}.{did_you_mean(name, known)}")

    @property
    def level(self) -> str:
        return "hierarchical" if self.hierarchical else "individual"
