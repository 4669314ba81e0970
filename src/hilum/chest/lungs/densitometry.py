"""Volume and density of each lung."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hilum.core.scan import AIR_HU, HIGHEST_HU, LEFT, RIGHT, SIDES, CtScan
from hilum.core.volume import Volume, bounding_box

BANDS = {"below -950 HU": -950, "-950 to -700 HU": -700, "-700 to -300 HU": -300, "-300 HU and above": None}
"""Each band's upper limit, which itself belongs to the next."""

FUNCTIONING_HU = (-950, -500)
THICKEST_COMPARABLE_MM = 2.5
HEAVY_NOISE_HU = 40
_SMOOTH_NOISE_HU, _SHARP_NOISE_HU = 18, 28
_SHARE_BEFORE_THE_SPINE = 0.55
_SMOOTHING_MM = 5
_LEAST_MEDIASTINUM_MM2 = 8000
_ENHANCED_HU = 85  # Plain blood is at 30 to 60 HU.
_HU = np.arange(AIR_HU, HIGHEST_HU + 1)


@dataclass(frozen=True)
class Density:
    """The size and attenuation of a region.

    Attributes:
        band_percent: Has the keys of `BANDS`.
        functioning_ml: The volume within `FUNCTIONING_HU`, both ends included.
    """

    volume_ml: float
    mean_hu: float
    percentile_15_hu: int
    band_percent: dict[str, float]
    functioning_ml: float


@dataclass(frozen=True)
class Comparability:
    """Whether the share below -950 HU can be set against published thresholds; None if the input does not say."""

    comparable: bool | None
    reason: str


def measure_lungs(ct: Volume, lungs: Volume) -> dict[str, Density]:
    """The density of `right` and `left`, where they are present, and of `both`."""
    counts = _histograms(ct, lungs, len(SIDES))
    histograms = {side: counts[value] for side, value in SIDES.items()} | {"both": counts.sum(axis=0)}
    return {name: _density(found, ct.geometry.voxel_ml) for name, found in histograms.items() if found.any()}


def measure_regions(ct: Volume, labels: Volume) -> dict[int, Density]:
    """The density of each label that is present."""
    counts = _histograms(ct, labels, int(labels.array.max()))
    return {value: _density(found, ct.geometry.voxel_ml) for value, found in enumerate(counts) if found.any()}


def _histograms(ct: Volume, regions: Volume, last_label: int) -> np.ndarray:
    box = bounding_box(regions.array)
    counts = np.zeros((last_label + 1, len(_HU)), np.int64)
    for values, labels in zip(ct.array[box], regions.array[box], strict=True):
        inside = labels > 0
        bins = labels[inside].astype(np.int32) * len(_HU) + (values[inside].clip(AIR_HU, HIGHEST_HU) - AIR_HU)
        counts += np.bincount(bins.astype(np.intp), minlength=counts.size).reshape(counts.shape)
    return counts


def _density(histogram: np.ndarray, voxel_ml: float) -> Density:
    total = histogram.sum()
    below = np.cumsum(histogram) / total
    shares = np.diff([0, *(1 if limit is None else below[limit - 1 - AIR_HU] for limit in BANDS.values())])
    lowest, highest = np.subtract(FUNCTIONING_HU, AIR_HU)
    return Density(
        volume_ml=round(float(total * voxel_ml), 1),
        mean_hu=round(float(histogram @ _HU / total), 1),
        percentile_15_hu=int(_HU[np.searchsorted(below, 0.15)]),
        band_percent={band: round(100 * float(share), 2) for band, share in zip(BANDS, shares, strict=True)},
        functioning_ml=round(float(histogram[lowest : highest + 1].sum() * voxel_ml), 1),
    )


def blood_is_enhanced(ct: Volume, lungs: Volume) -> bool | None:
    """Whether the heart and great vessels hold contrast; None if too little of them lies between two lungs.

    Anonymisers often delete the contrast tags, so the headers alone would pass such a scan as plain.
    """
    sides, values = lungs.canonical().array, ct.canonical().array
    box = bounding_box(sides[::4])
    rows = slice(box[1].start, box[1].start + int(_SHARE_BEFORE_THE_SPINE * (box[1].stop - box[1].start)))
    tissue = []
    for index in 4 * np.linspace(box[0].start, box[0].stop - 1, 24).astype(int)[6:18]:
        plane = sides[index, rows]
        # Either lung may come first, as the file may be mirrored.
        before, after = (np.bitwise_or.accumulate(plane[:, ::step], axis=1)[:, ::step] for step in (1, -1))
        between = (plane == 0) & (before > 0) & (after > 0) & (before | after == RIGHT | LEFT)
        smooth = ndimage.uniform_filter(
            values[index, rows], round(_SMOOTHING_MM / ct.geometry.spacing.min()) or 1, np.float32
        )
        tissue.append(smooth[between & (smooth > 0)])
    found = np.concatenate(tissue)
    if found.size * np.prod(ct.canonical().geometry.spacing[1:]) < _LEAST_MEDIASTINUM_MM2:
        return None
    return bool(np.percentile(found, 75) > _ENHANCED_HU)


def emphysema_comparability(scan: CtScan) -> Comparability:
    """A sharp kernel or noise raises the share below -950 HU; contrast, expiration and thick slices lower it."""
    thickness_mm = scan.slice_thickness_mm or scan.slice_step_mm
    is_judged = scan.sharp_kernel is None and (by_noise := _has_sharp_noise(scan.noise_hu, thickness_mm)) is not None
    causes = {
        **({"the noise of a sharp kernel": by_noise} if is_judged else {"a sharp kernel": scan.sharp_kernel}),
        "heavy noise": scan.sharp_kernel is False and (scan.noise_hu or 0) > HEAVY_NOISE_HU,
        "contrast": scan.contrast,
        "its lungs in expiration": scan.expiration,
        f"{thickness_mm:g} mm slices": thickness_mm > THICKEST_COMPARABLE_MM,
    }
    if present := [cause for cause, applies in causes.items() if applies]:
        return Comparability(False, f"not comparable: the scan has {' and '.join(present)}")
    if unknown := [cause for cause, applies in causes.items() if applies is None]:
        return Comparability(None, f"may not be comparable: the input does not rule out {' or '.join(unknown)}")
    kernel = "the low noise of a smooth kernel" if is_judged else "smooth kernel"
    return Comparability(True, f"comparable: {kernel}, no contrast, thin slices")


def _has_sharp_noise(noise_hu: float | None, thickness_mm: float) -> bool | None:
    """None between the two limits, where a smooth kernel at low dose looks like a sharp one at full dose."""
    if noise_hu is None:
        return None
    level_hu = noise_hu * max(thickness_mm / THICKEST_COMPARABLE_MM, 1) ** 0.5  # Thick slices hide noise.
    return True if level_hu >= _SHARP_NOISE_HU else False if level_hu <= _SMOOTH_NOISE_HU else None
