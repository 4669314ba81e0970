"""A volume's values on any other grid."""

import numpy as np

from hilum.core.volume import Geometry, Volume


def resample(volume: Volume, geometry: Geometry, *, linear: bool = False, outside: float = 0) -> Volume:
    """Takes the nearest voxel, as labels need, unless `linear`. The type of the values is kept."""
    turned = volume.oriented_like(geometry)
    if turned.geometry.matches(geometry):
        return Volume(turned.array, geometry)
    import SimpleITK as sitk  # noqa: N813  (slow to import)

    # In index space, where shear is no obstacle. ITK's first axis is NumPy's last.
    to_source = np.linalg.inv(volume.geometry.affine) @ geometry.affine
    transform = sitk.AffineTransform(to_source[2::-1, 2::-1].ravel().tolist(), to_source[2::-1, 3].tolist())
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    image = sitk.Resample(
        sitk.GetImageFromArray(array),
        [int(size) for size in geometry.shape[::-1]],
        transform,
        sitk.sitkLinear if linear else sitk.sitkNearestNeighbor,
        defaultPixelValue=float(outside),
    )
    return Volume(sitk.GetArrayFromImage(image).view(volume.array.dtype), geometry)
