"""From a trial table to files that nilearn, FSL, SPM, AFNI and BIDS tools read as they are."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
