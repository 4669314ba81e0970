"""Finds bundles and their configs."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hilum.core.errors import UsageError
from hilum.core.specs import shipped_folder

SHORT_NAMES = {
    "lung": "lung_ct_segmentation",
    "overlay": "catheter_overlay",
    "track": "tissue_tracking",
    "guide": "cutting_guidance",
    "puncture": "puncture_detection",
}
OPTION_KEYS = {
    "lesion": "lesions",
    "force": "force_file",
    "plan": "plan_file",
    "depth": "depth_file",
    "force_offset": "force_offset_s",
}
"""The options whose config keys are spelt otherwise."""


def config_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options, named as the short commands or as the configs name them, by their config keys."""
    return {OPTION_KEYS.get(name, name): value for name, value in options.items()}


def for_network(config: str, *, anatomy: bool = False, nodules: bool = False) -> tuple[str, str]:
    """The `train` or `evaluate` config of one of the lung bundle's networks, and the key of that one's weights."""
    if anatomy and nodules:
        raise UsageError("choose anatomy or nodules, not both")
    if nodules:
        return f"{config}_nodules", "nodule_weights"
    return (f"{config}_anatomy", "anatomy_weights") if anatomy else (config, "weights")


def find_bundle(bundle: str | Path) -> Path:
    """The folder of a bundle, given that folder, or a shipped bundle's name or short command."""
    for folder in (Path(bundle).expanduser(), shipped_folder("monai_bundles") / SHORT_NAMES.get(str(bundle), bundle)):
        if (folder / "configs").is_dir():
            return folder.resolve()
    shipped = (f"{short} ({name})" for short, name in SHORT_NAMES.items())
    raise UsageError(f"{bundle} is not a bundle; give a bundle's folder or one of {', '.join(shipped)}")


def find_weights(weights: str | Path, in_bundle: str = "model.pt") -> Path:
    """A weights file, given that file, a training run's folder, or a bundle as `find_bundle` takes it."""
    path = Path(weights).expanduser()
    if path.name == "checkpoint.pt" and path.with_name("model.pt").is_file():
        raise UsageError(f"{path} is for resuming a run; its weights are {path.with_name('model.pt')}")
    if (path / "model.pt").is_file():
        return path / "model.pt"
    if not path.is_file():
        with suppress(UsageError):
            return find_bundle(weights) / "models" / in_bundle
    return path


def find_config(bundle: str | Path, config: str) -> Path:
    """The file of a bundle's `inference`, `train` or `evaluate` config."""
    path = find_bundle(bundle) / "configs" / f"{config}.json"
    if not path.is_file():
        raise UsageError(f"{path} does not exist")
    return path


def is_old_config(config: Any) -> bool:
    """Whether release 0.2.0 wrote it."""
    return isinstance(config, dict) and "$from hilum.workflows.launch import launch" in config.get("imports", ())
