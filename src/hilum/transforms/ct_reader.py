"""Hilum's reading of CT, behind MONAI's `LoadImage`."""

import os
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from monai.data import ImageReader
from monai.transforms import LoadImaged

from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.scan import describe_gaps
from hilum.core.volume import LPS_TO_RAS, Geometry, Volume
from hilum.formats.studies import read_only_scan


class CtReader(ImageReader):
    """Reads the chest CT of one study as Hounsfield units: a PACS export, a zip file or a volume file.

    The axes are columns, rows and slices, as with MONAI's own readers. A series with missing slices is refused.
    """

    def __init__(self, **options: Any) -> None:
        if options:
            raise UsageError(f"LoadImaged cannot apply {', '.join(options)} to a CT")

    def verify_suffix(self, filename: Any) -> bool:
        return True

    def read(self, data: Any, **kwargs: Any) -> Any:
        """Leaves the work to `get_data`: after an error here, MONAI would try readers that mix up series."""
        return data

    def get_data(self, img: Sequence[str]) -> tuple[np.ndarray, dict[str, Any]]:
        volume = self.volume(img)
        affine = LPS_TO_RAS @ volume.geometry.affine
        grid = {"affine": affine, "original_affine": affine, "spatial_shape": np.array(volume.array.shape)}
        return volume.array, grid | {"space": "RAS", "original_channel_dim": np.nan}

    def volume(self, paths: Sequence[str]) -> Volume:
        if len(paths) > 1:
            raise UsageError("CtReader takes one folder or file for each image, not a list")
        scan = read_only_scan(paths[0])
        if gaps := [gap for gap in scan.gaps if gap.missing > 1]:
            raise RefusedError(f"{describe_gaps(gaps)}: export the series again")
        return in_monai_order(scan.volume)


class ReadAlready(CtReader):
    """Gives `LoadImaged` a scan that a job has read."""

    def __init__(self, ct: Volume) -> None:
        self.ct = ct

    def volume(self, paths: Sequence[str]) -> Volume:
        return self.ct


def in_monai_order(volume: Volume) -> Volume:
    """A view whose first axis is the one that a file stores fastest."""
    return Volume(volume.array.T, Geometry(volume.array.shape[::-1], volume.geometry.affine[:, [2, 1, 0, 3]]))


class _UnlessAnotherIsNamed(CtReader):
    """MONAI asks about the suffix only when it is free to choose the reader."""

    asked = False

    def verify_suffix(self, filename: Any) -> bool:
        self.asked = True
        return True

    def read(self, data: Any, **kwargs: Any) -> Any:
        if not self.asked:
            raise LookupError
        return data


def refuse_other_readers(load: LoadImaged) -> None:
    """A job needs more of a scan than MONAI's readers give. `LoadImaged` does not tell its reader, so it is tried."""
    if "image" not in load.keys or (len(load.keys) > 1 and not load.allow_missing_keys):
        raise UsageError("LoadImaged can load only the key image")
    trial = deepcopy(load)
    trial.register(_UnlessAnotherIsNamed())
    try:
        trial({"image": os.path.join(os.devnull, "nothing")})
    except InputError:  # Only our reader raises this.
        pass
    except RuntimeError as error:
        raise UsageError("the reader of LoadImaged must be hilum.transforms.CtReader, or be left out") from error
