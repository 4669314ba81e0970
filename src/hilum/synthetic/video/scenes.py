"""Made-up pictures for the scene check, so that it lets the demos through."""

from collections.abc import Callable

import numpy as np
from toolz import last

from hilum.synthetic.video.catheter_clip import catheter_clip
from hilum.synthetic.video.gallbladder_clip import gallbladder_clip
from hilum.synthetic.video.polyp_clip import polyp_clip
from hilum.synthetic.video.ultrasound import random_phantom

_SHAPE = (240, 320)

RENDERERS: dict[str, Callable[[int], np.ndarray]] = {
    "catheter": lambda seed: last(catheter_clip(2, _SHAPE, seed, tool=seed % 2 == 0)).image,
    "polyp": lambda seed: last(polyp_clip(11, (_SHAPE, (480, 640))[seed % 2], seed, smoke=seed % 4 == 3)).image,
    "gallbladder": lambda seed: last(gallbladder_clip(1 + seed % 5 * 9, (_SHAPE, (480, 854))[seed % 2], seed))[0],
    "ultrasound": lambda seed: np.dstack([random_phantom((400, 448), np.random.default_rng(seed))[0]] * 3),
}
"""From a seed to an RGB picture of each demo's scene."""
