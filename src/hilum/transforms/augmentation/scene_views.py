"""A picture as other scopes, scanners and recorders might show it, so that only its scene tells it from others."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from hilum.transforms.augmentation.effects import blind_some
from hilum.transforms.augmentation.frames import FrameAugment

_BLINDED_SHARE = 0.15


def varied_views(pictures: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """N x H x W x 3 pictures changed at random, as N x 3 x height x width of `size`, from 0 to 1."""
    camera = FrameAugment(
        size, zoom=(0.9, 2.0), stretch=1.5, rotate_degrees=30, shift=0.1, flip_y=0.3, padding="reflection"
    )
    images = camera({"image": torch.from_numpy(pictures).permute(0, 3, 1, 2)})["image"]
    blind_some(images, _BLINDED_SHARE)
    views = (255 * images).byte().permute(0, 2, 3, 1).contiguous().numpy()
    for view in views:
        for change, chance in _CHANGES:
            if rng.random() < chance:
                view[:] = change(view, rng)
    return torch.from_numpy(views).permute(0, 3, 1, 2) / 255


def _per_view(transform: Callable[[Tensor], Tensor]) -> Callable[..., np.ndarray]:
    return lambda view, rng: transform(torch.from_numpy(view).permute(2, 0, 1)).permute(1, 2, 0).numpy()


def _tint(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another white balance or light, or an ultrasound scanner's colour map."""
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.uniform(-0.4, 0.4) + rng.uniform(-0.25, 0.25, 3))
    return cv2.LUT(view, (255 * levels * rng.uniform(0.7, 1.3, 3)).clip(0, 255).astype(np.uint8)[None])


def _equalise(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The local contrast of a video processor."""
    lab = cv2.cvtColor(view, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(rng.uniform(1, 3), (int(rng.integers(3, 9)),) * 2).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def _enhance(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sharpening of a video processor."""
    gain = rng.uniform(0.3, 2)
    return cv2.addWeighted(view, 1 + gain, cv2.GaussianBlur(view, (0, 0), rng.uniform(0.6, 4)), -gain, 0)


def _border(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A round, eight-sided, fan-shaped or letterboxed picture."""
    y, x = np.ogrid[-1 : 1 : len(view) * 1j, -1 : 1 : view.shape[1] * 1j]
    across, down = abs(x) / rng.uniform(0.55, 1.3), abs(y) / rng.uniform(0.7, 1.4)
    outlines = (
        np.hypot(across, down) < 1.1,
        (np.maximum(across, down) < 1) & (across + down < 1.6),
        (abs(x) < rng.uniform(0.4, 0.9) * (y + 1.4)) & (np.hypot(x, y + 1.4) < 2.4),
        np.maximum(across, down) < 1,
    )
    return np.where(outlines[rng.integers(len(outlines))][..., None], view, np.uint8(rng.integers(0, 16)))


def _annotate(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Burnt-in text, and a line such as a needle, a guide or a calliper."""
    size, ink = np.array(view.shape[1::-1]), [int(rng.integers(170, 256))] * 3
    large = cv2.resize(view, None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST)
    for _ in range(rng.integers(0, 4)):
        cv2.putText(large, f"ID {rng.integers(10**6)}", rng.integers(0, 3 * size).tolist(), 0, 0.45, ink)
    cv2.line(large, *rng.integers(0, 3 * size, (2, 2)).tolist(), ink, int(rng.integers(1, 6)))
    return cv2.resize(large, size.tolist(), interpolation=cv2.INTER_AREA)


def _stain(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Small patches of strong colour, as from Doppler or a dye."""
    for _ in range(rng.integers(1, 4)):
        patch = (
            rng.uniform(0.2, 0.8, 2) * view.shape[1::-1],
            rng.uniform(0.04, 0.22, 2) * len(view),
            rng.uniform(0, 180),
        )
        cv2.ellipse(view, patch, (rng.permutation([230, 90, 20]) * rng.uniform(0.6, 1)).tolist(), -1, cv2.LINE_AA)
    return view


def _compress(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    encoded = cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


_CHANGES = (
    (_per_view(v2.Grayscale(3)), 0.08),
    (_tint, 0.5),
    (_equalise, 0.25),
    (_enhance, 0.3),
    (_per_view(v2.GaussianBlur(9, (0.4, 1.3))), 0.25),
    (_stain, 0.08),
    (_border, 0.35),
    (_annotate, 0.2),
    (_compress, 0.2),
)
