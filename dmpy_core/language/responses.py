"""Responses: the columns that a model predicts, as it declares them and once it is traced."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dmpy_core.errors import ModelError, listing
from dmpy_core.graph.nodes import Node
from dmpy_core.language.inputs import data_leaf
from dmpy_core.language.likelihoods import family_named
from dmpy_core.language.likelihoods.base import Likelihood, OtherQuantity
from dmpy_core.language.likelihoods.bernoulli import Bernoulli
from dmpy_core.language.likelihoods.categorical import Categorical
from dmpy_core.language.likelihoods.custom import Custom


class Response:
    """How a response is scored.

    Parameters
    ----------
    likelihood
        A family's name, such as "bernoulli", "categorical", "normal" or "beta", or a function
        `(response, prediction, ...)` that returns a log density; its further arguments are found
        by name. `None` is "bernoulli" for a scalar prediction and "categorical" for a vector.
    lower, upper
        The ends of a "beta" response's scale. The prediction is its mean on that scale.
    noise
        The parameter, state or observation output that is the SD ("normal") or the precision
        ("beta"). By default the one named `<column>_sd` or `<column>_precision`.
    settings
        Any further settings that the family has.
    """

    def __init__(
        self,
        likelihood: str | Callable[..., Any] | None = None,
        lower: float = 0,
        upper: float = 1,
        noise: str | None = None,
        **settings: Any,
    ) -> None:
        self.likelihood, self.noise = likelihood, noise
        family = self.family()
        if (lower, upper) != (0, 1):
            settings |= {"lower": lower, "upper": upper}
        unknown = [name for name in settings if name not in family.default_settings]
        if noise and "noise" not in family.default_quantities:
            unknown.append("noise")
        if unknown:
            raise ModelError(f"A {family.name} response takes no {listing(unknown)}. Remove that.")
        if not (family.is_drawable or callable(likelihood)):
            raise ModelError(f"In place of {likelihood!r}, give the log-density function itself.")
        self.settings = {**family.default_settings, **settings}
        family.check_settings(self.settings)

    def family(self, predicts_vector: bool = False) -> type[Likelihood]:
        """The family that scores it. Where none is named, the prediction's shape decides."""
        if self.likelihood is None:
            return Categorical if predicts_vector else Bernoulli
        return Custom if callable(self.likelihood) else family_named(str(self.likelihood))

    def quantities(self, columns: Sequence[str]) -> dict[str, OtherQuantity]:
        """The family's other quantities, under the names that they have for these columns."""
        found = {
            key: OtherQuantity(name.format(column=columns[0]), default)
            for key, (name, default) in self.family().default_quantities.items()
        }
        return found | {"noise": OtherQuantity(self.noise, None)} if self.noise else found

    def __repr__(self) -> str:
        return f"Response({self.likelihood!r}, noise={self.noise!r}, **{self.settings})"


class TracedResponse(NamedTuple):
    """One response column of a traced model, with the likelihood that scores it."""

    name: str
    role: str
    family: Likelihood

    @property
    def value(self) -> Node:
        """The column's leaf."""
        return data_leaf(self.name)

    @property
    def options(self) -> int | None:
        """How many options there are, for a choice; otherwise None."""
        return self.family.options if self.role == "choice" else None

    @property
    def is_whole(self) -> bool:
        """Whether it holds whole numbers."""
        return bool(self.options or self.family.is_discrete)
