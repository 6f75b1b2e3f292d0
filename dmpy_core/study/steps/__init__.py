"""The workflow's steps, as functions of paths. A job imports only the one that it runs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
