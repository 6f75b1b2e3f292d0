"""The workflow's steps, as functions of paths. A job imports only the one that it runs."""

from dmpy_core.lazy import loader

_HOMES = {
    "fitting": ("Fitter", "fit_subjects", "fit_hierarchy", "save_scored", "score"),
    "tables": ("publish_fit", "trial_table", "regressors"),
    "comparison": ("compare",),
    "simulations": ("check", "recover", "summarise_recovery"),
    "page": ("report",),
}
__getattr__ = loader(__name__, {name: home for home, names in _HOMES.items() for name in names})
