"""What a bundle's run does: a study, a video, a cohort, training."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
