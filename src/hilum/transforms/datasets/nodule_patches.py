"""Training batches for the nodule networks: real nodules, pasted ones, and whatever the networks mistake for one."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

from hilum.chest.geometry.filters import dilate, erode
from hilum.chest.nodules.network import NoduleNet, cut_cube
from hilum.runtime.compute import Compute
from hilum.synthetic.ct.chest import blur, chance, edge, log_uniform, smooth_noise
from hilum.synthetic.ct.nodules import TISSUE_HU, Stamp, cut_out, paint_nodule, paint_scar, swell

SIZE = 40
MIDDLE = np.full(3, (SIZE - 1) / 2)
OUTSIDE, LUNG, UNSURE, FIRST_NODULE = range(4)
THIN_MM = 1.6
CUBE_MM = 100
"""A scan that is narrower than this is a cube cut around a nodule."""
MINED_VOXELS_A_STEP = 400_000
STEPS_BEFORE_MINING = 100
STAMPS_KEPT = 400
_Source = Callable[[], Stamp | None]
LEAST_CONTRAST_HU = 50


class Section(NamedTuple):
    """A transverse picture through a nodule's largest section."""

    hounsfield: np.ndarray
    mask: np.ndarray
    pixel_mm: float
    subsolid: bool


@dataclass(eq=False)
class NoduleScan:
    """A scan in voxels of 1 mm.

    Attributes:
        kinds: `OUTSIDE`, `LUNG`, `UNSURE`, and a value for each nodule from `FIRST_NODULE` up.
        slice_mm: The step between the slices that were scanned.
        outlined: False if its nodules are only balls of their size.
        mistakes: The places that were last proposed in plain lung, their spacings, and the odds of showing each.
    """

    hounsfield: np.ndarray
    kinds: np.ndarray
    slice_mm: float
    outlined: bool
    mistakes: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    @property
    def is_cube(self) -> bool:
        return max(self.kinds.shape) < CUBE_MM

    @cached_property
    def odds(self) -> float:
        """Of being shown. Thin scans count most, and cubes more than their size, since each is another patient."""
        return 0.08 if self.is_cube else float(np.interp(self.slice_mm, (1.5, 2.5, 3.2, 5), (3, 1.5, 1, 0.4)))

    @cached_property
    def nodules(self) -> dict[int, np.ndarray]:
        """The (N, 3) voxels of each."""
        found = ndimage.value_indices(self.kinds * (self.kinds >= FIRST_NODULE), ignore_value=0)
        return {int(value): np.transpose(indices) for value, indices in found.items()}

    @cached_property
    def anchors(self) -> list[np.ndarray]:
        """Places clear of nodules: anywhere in the lungs, by the pleura, and on vessels."""
        kinds, hounsfield = (np.ascontiguousarray(array[::2, ::2, ::2]) for array in (self.kinds, self.hounsfield))
        lung = (kinds == LUNG) & ~dilate(kinds > LUNG, 4)
        inner = erode(kinds > OUTSIDE, 2)
        places = [2 * np.argwhere(one) for one in (lung, lung & ~inner, lung & inner & (hounsfield > -450))]
        return [one[:: len(one) // 20_000 + 1].copy() for one in places if len(one)]

    def mine(self, network: NoduleNet) -> None:
        places, spacings, _ = network.propose(self.hounsfield, self.kinds > OUTSIDE, 0.1 if self.is_cube else 2.5, -6)
        boxes = (self.kinds[*(slice(max(at - 3, 0), at + 4) for at in place)] for place in places.astype(int))
        kept = np.array([box.max(initial=0) <= LUNG for box in boxes], bool) & ((spacings == 1) | (not self.is_cube))
        scores, _ = network.look(self.hounsfield, places[kept], spacings[kept])
        # Capped, as the likeliest may be a nodule that nobody marked.
        odds = special.expit(scores + 1).clip(0.03, 0.5)
        self.mistakes = (places[kept], spacings[kept], odds) if kept.any() else None


@dataclass
class _Patch:
    """A cube being painted. Places and sizes are in its voxels."""

    hounsfield: torch.Tensor
    kinds: torch.Tensor
    spacing_mm: float
    slice_mm: float
    label: torch.Tensor = field(default_factory=lambda: torch.zeros((SIZE,) * 3, dtype=torch.bool))
    nodules: list[list[float]] = field(default_factory=list)
    outlined: bool = False

    def note(self, centre: np.ndarray, diameter: float) -> None:
        """Asks the proposer for a nodule, if it suits this scale."""
        if (3 if self.spacing_mm < 1.3 else 6) < diameter < 30 and np.abs(centre - MIDDLE).max() < SIZE / 2 - 2:
            self.nodules.append([*centre, diameter])

    def paste(self, stamp: Stamp, place: np.ndarray, zoom: float) -> torch.Tensor:
        """Gives the voxels that the stamp's nodule got. If that is no good place for it, nothing is pasted."""
        pose, mask = _pose(stamp.sharp and chance(0.6), 0.1) / zoom, torch.zeros_like(self.label)
        size = min(int(len(stamp.maps) * zoom) + 4, SIZE)
        low = np.clip(np.rint(place - size / 2), 0, SIZE - size).astype(int)
        box = tuple(slice(start, start + size) for start in low)
        centre = (len(stamp.maps) - 1) / 2 + pose @ (low + (size - 1) / 2 - place)
        maps = cut_cube(stamp.maps, centre, pose, size, beyond="zeros")
        if stamp.sharp:
            line, peak = torch.arange(size), maps[0].max()
            kernel = (-0.5 * ((line[:, None] - line) * self.spacing_mm / (0.33 * self.slice_mm)) ** 2).exp()
            maps = (kernel / kernel.sum(dim=1, keepdim=True) @ maps.flatten(2)).view(maps.shape)
            maps[0] *= (peak / maps[0].max().clamp(min=1e-3)).clamp(1, 1.5) ** random.random()
        host, kinds, whole = self.hounsfield[box], self.kinds[box], maps[1] > 0.35
        room = (kinds > OUTSIDE) | (host < -250)
        own = whole & room
        density = maps[0] * random.uniform(0.85, 1.2) * room
        tissue = TISSUE_HU + random.uniform(-30, 50) + torch.randn_like(host) * random.uniform(0, 25)
        added = density.clamp(max=1) * (tissue - host).clamp(min=0) + 900 * (density - 1.15).clamp(min=0)
        in_air = own & (host < -400)
        shows = in_air.sum() > max(0.35 * float(whole.sum()), 20 / self.spacing_mm**3)
        shows &= added[in_air].sum() > LEAST_CONTRAST_HU * (in_air.sum() + 60)
        if (kinds[whole] > LUNG).any() or (stamp.diameter_mm and not shows):
            return mask
        host += added
        kinds[own] = UNSURE
        mask[box] = own
        if own.any():
            self.note(own.nonzero().float().mean(dim=0).numpy() + low, float(np.cbrt(6 / np.pi * int(own.sum()))))
        return mask


class NoduleBatches:
    """Endless batches of cubes, about half of them with a nodule in the middle.

    Each has `image`, `spacing_mm`, the `label` of its middle nodule, whether that is `outlined`, the voxels that are
    `taken` by any nodule or doubt, and up to two `nodules` as centre and diameter.

    Args:
        network: Searches the scans now and then, for mistakes to show.
    """

    def __init__(
        self,
        scans: Sequence[NoduleScan],
        sections: Sequence[Section],
        network: NoduleNet,
        compute: Compute,
        batch_size: int,
    ) -> None:
        self.scans, self.sections, self.network, self.compute = scans, sections, network, compute
        self.batch_size = batch_size
        self._real = [(scan, value) for scan in scans for value in scan.nodules]
        self._hosts = [scan for scan in scans if scan.anchors]
        self._stamps: dict[_Source, list[Stamp]] = {}
        cut = any(scan.outlined for scan, _ in self._real)
        self._sources: dict[_Source, float] = {
            self._swelled: 5 * bool(sections),
            self._cut_out: 2 * cut,
            paint_nodule: 3,
        }
        self._shams: dict[_Source, float] = {
            partial(self._swelled, True): bool(sections),
            partial(self._cut_out, True): cut,
            paint_scar: 1.5,
        }
        sizes = (np.sqrt(one.mask.sum()) * one.pixel_mm for one in sections)
        self._section_odds = [
            np.clip(size - 2, 0.1, 5) * (1 + one.subsolid) for size, one in zip(sizes, sections, strict=True)
        ]

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        """Paints one batch ahead, on a second core."""
        turns, debt = cycle(random.sample(self._hosts, len(self._hosts))), STEPS_BEFORE_MINING * MINED_VOXELS_A_STEP
        batch = self._batch()
        with ThreadPoolExecutor(1) as second_core:
            while True:
                debt -= MINED_VOXELS_A_STEP
                while debt < 0:
                    with self.compute.autocast():
                        (scan := next(turns)).mine(self.network.eval())
                    self.network.train()
                    debt += max(scan.kinds.size, MINED_VOXELS_A_STEP * (1 + 200 // len(self._hosts)))
                following = second_core.submit(self._batch)
                yield batch
                batch = following.result()

    def _batch(self) -> dict[str, torch.Tensor]:
        # There is always something to outline, so that every layer gets a gradient.
        patches = [self._pasted(), *(self._any() for _ in range(self.batch_size - 1))]
        for patch in patches:
            self._finish(patch)
        return {
            "image": torch.stack([patch.hounsfield for patch in patches]),
            "spacing_mm": torch.tensor([patch.spacing_mm for patch in patches], dtype=torch.float32),
            "label": torch.stack([patch.label for patch in patches]),
            "outlined": torch.tensor([patch.outlined for patch in patches]),
            "taken": torch.stack([patch.kinds > LUNG for patch in patches]),
            "nodules": torch.tensor([[*one.nodules, *[[0] * 4] * 2][:2] for one in patches], dtype=torch.float32),
        }

    def _any(self) -> _Patch:
        kinds = {self._in_place: 17 * bool(self._real), self._pasted: 23, self._mistake: 52, self._plain: 8}
        return random.choices(list(kinds), list(kinds.values()))[0]()

    def _host(self, whole: bool = False) -> NoduleScan:
        return random.choices(self._hosts, [1e-6 if whole and one.is_cube else one.odds for one in self._hosts])[0]

    def _in_place(self) -> _Patch:
        scan, value = random.choice(self._real)
        voxels = scan.nodules[value]
        centre, diameter_mm = voxels.mean(axis=0), float(np.cbrt(6 / np.pi * len(voxels)))
        spacing_mm = max(log_uniform(0.75, 1.2), diameter_mm / random.uniform(15, 30))
        place = random.choice(voxels) if chance(0.25) else centre + _aim(diameter_mm)
        patch, pose = _cut(scan, place, spacing_mm)
        patch.label, patch.outlined = patch.kinds == value, scan.outlined
        patch.note(MIDDLE + np.linalg.solve(pose, centre - place), diameter_mm / spacing_mm)
        return patch

    def _pasted(self) -> _Patch:
        while True:
            is_mass = chance(0.14)
            stamp, scan = self._stamp(self._sources, 14 * is_mass), self._host(whole=is_mass)
            spacing_mm = log_uniform(1, 3.8) if is_mass else log_uniform(0.75, 1.2)
            across = random.uniform(9, 28) if spacing_mm > 1.5 else random.uniform(18, 46)
            zoom = across / stamp.diameter_mm if is_mass else log_uniform(0.85, 1.25) / spacing_mm
            place = random.choice(random.choices(scan.anchors, (5, 3, 2)[: len(scan.anchors)])[0])
            patch, _ = _cut(scan, place + np.random.uniform(-1, 1, 3), spacing_mm)
            diameter = stamp.diameter_mm * zoom
            shift = _pose(True, 0)[0] * diameter * random.uniform(0, 0.45) if chance(0.25) else _aim(diameter)
            patch.label, patch.outlined = patch.paste(stamp, MIDDLE + shift, zoom), True
            if patch.label[*[slice(SIZE // 2 - 2, SIZE // 2 + 2)] * 3].any():
                return patch

    def _mistake(self) -> _Patch:
        scan = self._host()
        if scan.mistakes is None:
            return _cut(scan, random.choice(scan.anchors[-1]), log_uniform(0.75, 1.2))[0]
        places, spacings, odds = scan.mistakes
        (index,) = random.choices(range(len(odds)), odds.tolist())
        spacing_mm = spacings[index] * (log_uniform(0.75, 1.2) if spacings[index] == 1 else log_uniform(0.55, 1.6))
        return _cut(scan, places[index] + np.random.normal(0, 0.8 * spacing_mm, 3), spacing_mm)[0]

    def _plain(self) -> _Patch:
        is_wide = chance(0.2)
        scan = self._host(whole=is_wide)
        spacing_mm = log_uniform(1.2, 3.8) if is_wide else log_uniform(0.75, 1.2)
        patch, _ = _cut(scan, random.choice(random.choice(scan.anchors)), spacing_mm)
        if chance(0.65):
            patch.paste(self._stamp(self._shams), MIDDLE + np.random.normal(0, 1, 3), log_uniform(0.8, 1.3))
        return patch

    def _finish(self, patch: _Patch) -> None:
        """A nodule off the middle, haze, and another scanner."""
        place = np.random.uniform(2, SIZE - 3, 3)
        if chance(0.85) and patch.kinds[*place.astype(int)] == LUNG:
            stamp, zoom = self._stamp(self._sources), log_uniform(0.85, 1.25) / min(patch.spacing_mm, 1.1)
            if np.linalg.norm(place - MIDDLE) > 0.7 * stamp.diameter_mm * zoom + 7:
                patch.paste(stamp, place, zoom)
        hounsfield = patch.hounsfield
        if chance(0.3):
            haze = (1 + smooth_noise(hounsfield, random.uniform(20, 50)) * random.uniform(0, 0.5)).clamp(min=0)
            hounsfield = hounsfield - hounsfield.clamp(max=0) * haze * random.uniform(-0.08, 0.2)
        patch.hounsfield = _rescan(hounsfield, patch.slice_mm, patch.spacing_mm)

    def _stamp(self, sources: dict[_Source, float], least_mm: float = 0) -> Stamp:
        """Stamps take long to make, so each is used a few times."""
        while True:
            (source,) = random.choices(list(sources), list(sources.values()))
            kept = self._stamps.setdefault(source, [])
            if (len(kept) < 20 or chance(0.05 if least_mm else 0.18)) and (stamp := source()):
                kept[:] = [stamp, *kept[:STAMPS_KEPT]]
            if kept and (chosen := random.choice(kept)).diameter_mm >= least_mm:
                return chosen

    def _swelled(self, plain: bool = False) -> Stamp | None:
        (section,) = random.choices(self.sections, self._section_odds)
        return swell(section.hounsfield, section.mask, section.pixel_mm, plain)

    def _cut_out(self, plain: bool = False) -> Stamp | None:
        scan, value = random.choice([one for one in self._real if one[0].outlined])
        voxels, margin = scan.nodules[value], 14 if plain else 6
        box = tuple(map(slice, np.maximum(voxels.min(axis=0) - margin, 0), voxels.max(axis=0) + margin + 1))
        return cut_out(scan.hounsfield[box].astype(np.float32), scan.kinds[box] == value, plain)


def _aim(diameter: float) -> np.ndarray:
    """How far a proposal misses a nodule's middle."""
    return np.random.normal(0, 0.6 + diameter / 20, 3)


def _pose(free: bool, stretch: float) -> np.ndarray:
    """Any turn if `free`, else one that leaves slices nearly transverse."""
    turn = np.array([random.uniform(-np.pi, np.pi), 0, 0]) + np.random.normal(0, 0.12, 3)
    rotation = Rotation.from_quat(np.random.normal(size=4)) if free else Rotation.from_rotvec(turn)
    return rotation.as_matrix() * np.random.choice((-1, 1), 3) * np.exp(np.random.normal(0, stretch, 3))


def _cut(scan: NoduleScan, place: np.ndarray, spacing_mm: float) -> tuple[_Patch, np.ndarray]:
    pose = _pose(scan.slice_mm < THIN_MM and chance(0.5), 0.07) * spacing_mm * log_uniform(0.85, 1.15)
    hounsfield, kinds = cut_cube(scan.hounsfield, place, pose, SIZE), cut_cube(scan.kinds, place, pose, SIZE, "nearest")
    return _Patch(hounsfield, kinds, spacing_mm, scan.slice_mm), pose


def _rescan(hounsfield: torch.Tensor, slice_mm: float, spacing_mm: float) -> torch.Tensor:
    """Contrast medium, motion, another kernel, noise and thicker slices."""
    if chance(0.3):
        hounsfield = hounsfield + (hounsfield + 850).clamp(0, 900) * random.uniform(-0.12, 0.15)
    if chance(0.08):
        hounsfield = hounsfield.lerp(hounsfield.roll([random.randint(-2, 2) for _ in range(3)], (0, 1, 2)), 0.4)
    hounsfield = hounsfield.lerp(blur(hounsfield, (1, 2)), random.uniform(-1.6, 0.5) if chance(0.7) else 0)
    if chance(0.6):
        grain = torch.randn_like(hounsfield)
        grain = grain.lerp(blur(grain, random.choice(((1, 2), (0, 1, 2), (0,), (0, 1)))), random.uniform(0.4, 1))
        hounsfield = hounsfield + grain / grain.std() * random.random() ** 2 * 90
    if slice_mm < 2.2 and chance(0.45 if slice_mm < THIN_MM else 0.15):
        step = max((random.uniform(1.5, 3.2) if chance(0.9) else random.uniform(3.2, 5)) / spacing_mm, 1)
        gaps = (torch.arange(-random.uniform(0, step), SIZE + step, step)[:, None] - torch.arange(SIZE)).abs()
        profiles, between = (
            edge(step * random.uniform(0.35, 0.6) - gaps, 1) + 1e-4 / (1 + gaps**4),
            (1 - gaps / step).clamp(min=0),
        )
        hounsfield = torch.tensordot(between.T @ (profiles / profiles.sum(dim=1, keepdim=True)), hounsfield, 1)
    return (hounsfield * random.gauss(1, 0.025) + random.gauss(0, 12)).clamp(min=-1024)
