"""Whether the data are coded as a model assumes."""

import numpy as np

from dmpy_core.errors import DataError, listing
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model


def check_coding(model: Model, trials: Trials) -> None:
    for name, coding in model.coding.items():
        values = trials.numbers(name)
        if isinstance(coding, tuple):
            is_wrong = (values < coding[0]) | (values > coding[1])
            wanted = f"from {coding[0]:g} to {coding[1]:g}"
        else:
            is_wrong = ~np.isin(values, list(coding)) & ~np.isnan(values)
            wanted = "as " + " or ".join(f"{value:g}" for value in sorted(coding))
        found = listing(f"{value:g}" for value in np.unique(values[~np.isnan(values)])[:20])
        try:
            trials.refuse(name, is_wrong, f"The model {model.name} needs it coded {wanted}.")
        except DataError as error:
            raise DataError(f"{error} It holds {found}: `recode` it, or rescale it.") from None
