"""How much of each region is opaque."""

from collections.abc import Callable, Mapping

import numpy as np

from hilum.chest.lungs.densitometry import Density
from hilum.core.anatomy import LabelMap
from hilum.core.chest.opacities import BOTH_LUNGS, Extent
from hilum.core.specs import load_labels
from hilum.core.volume import Volume

NONE_FOUND = "none was found"


def measure_opacities(
    maps: Mapping[str, LabelMap], lungs: Volume, measure: Callable[[Volume], dict[int, Density]]
) -> dict[str, Extent]:
    """For both lungs, and each lung, lobe and segment, on the scan's own voxels. Empty if they were not looked for.

    Args:
        measure: `measure_regions` for this scan.
    """
    found = maps["opacities"]
    if found.source is None and found.reason not in (None, NONE_FOUND):
        return {}
    opacities = found.source.array if found.source else np.zeros((0, 0, 0), np.uint8)
    voxels = np.unravel_index(np.flatnonzero(opacities > 0), lungs.array.shape)
    kinds, extents = opacities[voxels], {}
    divisions = [
        (load_labels("lungs"), lungs),
        *((maps[name].spec, maps[name].source) for name in ("lobes", "segments")),
    ]
    for spec, regions in divisions:
        if regions is not None:
            owners, whole_ml = regions.array[voxels], {value: one.volume_ml for value, one in measure(regions).items()}
            counts = np.stack([np.bincount(owners[kinds == kind], minlength=256) for kind in (1, 2)], axis=1)
            ml = counts * regions.geometry.voxel_ml
            if regions is lungs:
                extents[BOTH_LUNGS] = _extent(ml[1:].sum(axis=0), sum(whole_ml.values()))
            extents |= {spec[value].name: _extent(ml[value], size) for value, size in whole_ml.items()}
    return extents


def _extent(opaque_ml: np.ndarray, whole_ml: float) -> Extent:
    glass, dense = opaque_ml.tolist()
    percent = 100 / max(whole_ml, glass + dense, 1e-9)
    return Extent(
        *(round(one, 1) for one in (glass, glass * percent, dense, dense * percent, (glass + dense) * percent))
    )
