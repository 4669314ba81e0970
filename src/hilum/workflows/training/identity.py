"""What makes two training runs the same: their settings, and the user's changes to the shipped config's wiring.

The wiring itself is left out, so that a run resumes under a release that has moved classes or added steps.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hilum.core.specs import load_spec, shipped_folder
from hilum.workflows.bundle.recipe import Config, Recipe, read_config

# A run may resume with these changed.
_KEYS_OUTSIDE_A_RUN = (
    *("epochs", "minutes", "patience", "device", "precision", "output_dir", "bundle_root", "workers"),
    *("foreign", "scene_name", "scene_rendered", "scene_broad", "scene_check", "check_only"),
    *("imports", "config_name", "job", "initialize", "run", "finalize"),
)
_WIRING = re.compile("_target_|@")


class RunIdentity:
    """Compares a training config with the shipped one that is most like it."""

    def __init__(self, config: Config) -> None:
        self.config, self.shipped_root = config, shipped_folder("monai_bundles").resolve()
        files = self.shipped_root.glob(f"*/configs/{config.get('config_name', 'train')}.json")
        shipped = {path.parents[1].name: read_config(path) for path in sorted(files)} or {"": {}}
        self.bundle = min(shipped, key=lambda name: len(shipped[name].keys() ^ config.keys()))
        self.choices = {
            key: _changes(wiring, value) if _WIRING.search(repr(wiring := shipped[self.bundle].get(key))) else value
            for key, value in config.items()
            if key not in _KEYS_OUTSIDE_A_RUN
        }
        # Shipped weights are the same wherever Hilum is installed.
        self.has_shipped_weights = Path(str(config.get("weights"))).is_relative_to(self.shipped_root)

    def hashes(self) -> dict[str, str]:
        return _hashes(self.choices | ({"weights": self.bundle} if self.has_shipped_weights else {}))

    def hashes_in_first_release(self, stored: Mapping[str, str]) -> dict[str, str]:
        """What 0.2.0, which hashed whole keys, would have `stored` for these choices, as far as that can be told."""
        released = load_spec("releases/0.2.0")["bundles"].get(self.bundle, {}).get("train", {})
        config = {
            key: _changed(released[key], choice)
            if key in released and (choice == {} or _WIRING.search(repr(released[key])))
            else self.config[key]
            for key, choice in self.choices.items()
            if "hilum." not in repr(choice)  # It had other names for Hilum's classes.
        }
        # Its command spelt references with `#`, and MONAI's runner with `::`.
        own, monai = (
            _hashes(json.loads(re.sub("#|::", sign, json.dumps(config, default=repr)))) for sign in ("#", "::")
        )
        hashes = own | {key: value for key, value in monai.items() if value == stored.get(key)}
        if self.has_shipped_weights and stored.get("weights") != _hashes({"weights": None})["weights"]:
            del hashes["weights"]
        return hashes


def _changes(shipped: Any, own: Any) -> Any:
    """The parts of `own` that differ, apart from handlers; `{}` for none."""
    if isinstance(shipped, dict) and isinstance(own, dict) and own.get("_target_") == shipped.get("_target_"):
        changes = {key: _changes(shipped.get(key), value) for key, value in own.items() if key != "handlers"}
        return {key: change for key, change in changes.items() if change != {}}
    return {} if own == shipped else own


def _changed(config: Any, changes: Any) -> Any:
    if isinstance(config, dict) and isinstance(changes, dict) and "_target_" not in changes:
        return config | {key: _changed(config.get(key), change) for key, change in changes.items()}
    return config if changes == {} else changes


def _hashes(config: Config) -> dict[str, str]:
    return {key: Recipe({key: value}).fingerprint(()) for key, value in config.items()}
