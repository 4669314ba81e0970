"""Finds bundles and their configs."""

from pathlib import Path

from hilum.core.errors import UsageError
from hilum.core.specs import shipped_folder

SHORT_NAMES = {
    "lung": "lung_ct_segmentation",
    "overlay": "catheter_overlay",
    "track": "tissue_tracking",
    "guide": "cutting_guidance",
    "puncture": "puncture_detection",
}


def find_bundle(bundle: str | Path) -> Path:
    """The folder of a bundle, given that folder, or a shipped bundle's name or short command."""
    for folder in (Path(bundle), shipped_folder("monai_bundles") / SHORT_NAMES.get(str(bundle), bundle)):
        if (folder / "configs").is_dir():
            return folder.resolve()
    shipped = sorted(path.parent.name for path in shipped_folder("monai_bundles").glob("*/configs"))
    raise UsageError(f"{bundle} is not a bundle; give a bundle's folder or one of {', '.join(shipped)}")


def find_config(bundle: str | Path, config: str) -> Path:
    """The file of a bundle's `inference`, `train` or `evaluate` config."""
    path = find_bundle(bundle) / "configs" / f"{config}.json"
    if not path.is_file():
        raise UsageError(f"{path} does not exist")
    return path
