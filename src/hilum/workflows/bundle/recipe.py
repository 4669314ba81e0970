"""A bundle config with its overrides checked and applied: all that is needed to build its job anywhere."""

from __future__ import annotations

import hashlib
import json
import random
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike, fspath
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser

from hilum.core.errors import HilumError, InputError, UsageError
from hilum.core.specs import read_json, shipped_folder
from hilum.runtime.weights import read_card
from hilum.workflows.bundle.finding import find_config, find_weights, is_old_config
from hilum.workflows.console import describe_error

Config = dict[str, Any]
_GROUPS = ("train", "validate")
_WEIGHTS = {"weights": "model.pt", "anatomy_weights": "anatomy.pt", "nodule_weights": "nodules.pt"}
_REQUIRED = ("dataset_dir", "output_dir")
# Hilum or MONAI's hosts read these; every other key needs a reference to it.
_READ_BY_NAME = (
    *("imports", "config_name", "bundle_root", "seed", "from_weights", "job", "initialize", "run", "finalize"),
    *("export_shape", "export_free_axes", "displayable_configs", "save_execute_config"),
)
_ID = r"\w+(?:(?:::|#)\w+)*"
_CHECK_STEP, _JOB_STEP = "$check_config()", "$run_job()"


def literal(value: Any) -> Any:
    """`value` in a form that a config takes as data, even if it starts with `$`, `@` or `%`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, PathLike):
        value = fspath(value)
    if isinstance(value, str) and any(sign in value for sign in "$@%#"):
        # MONAI rewrites `#` and `@::` in any text, and looks for references inside expressions.
        return "$" + repr(value).replace("@", r"\x40").replace("#", r"\x23").replace("%", r"\x25")
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    if isinstance(value, Mapping):
        if "_target_" in value:
            raise UsageError("a value that holds _target_ is code, not data")
        return {key: literal(item) for key, item in value.items()}
    return value


@dataclass(frozen=True)
class Recipe:
    """A complete config. It can be pickled, so a worker can build the same job."""

    config: Config

    @classmethod
    def from_overridden(cls, written: Config, overridden: Config, bundle_root: Path) -> Recipe:
        """Checks a config that has overrides against the one `written` in the files."""
        _refuse_unused_keys(written, overridden, bundle_root)
        changed = {key for key, value in overridden.items() if value != written.get(key)}
        _refuse_bad_paths(overridden, changed)
        config = {key: value for key, value in overridden.items() if key != ConfigParser.meta_key}
        config |= {key: _like(written.get(key), config[key], key) for key in changed & config.keys()}
        if config.get("bundle_root") == "$locate_bundle()":
            config["bundle_root"] = literal(bundle_root)
        return cls(config)._with_paths_found(changed)._with_settings_of_weights(changed)

    def _with_paths_found(self, changed: set[str]) -> Recipe:
        """No shell has expanded `~` in a notebook, and `weights` may name a run or a bundle."""
        typed = {key: self.build(key) for key in changed if _is_path(key) and self.config[key] is not None}
        found = {
            key: find_weights(path, _WEIGHTS[key]) if key in _WEIGHTS else expanduser(path)
            for key, path in typed.items()
        }
        found = {key: path for key, path in found.items() if Path(path) != Path(typed[key])}
        if "weights" in typed and "anatomy_weights" in self.config.keys() - changed:
            # A run that learnt from lobes, airways or the like has a second network.
            second = Path(found.get("weights", typed["weights"])).parent / "anatomy" / "model.pt"
            found |= {"anatomy_weights": second} if second.is_file() else {}
        return self.replacing(**{key: literal(path) for key, path in found.items()})

    def _with_settings_of_weights(self, changed: set[str]) -> Recipe:
        weights = self.build("weights") if self.config.get("from_weights") else None
        if weights is None:
            return self
        stored = read_card(weights).settings
        # An older release's weights may lack a setting, but only another bundle's also have unknown ones.
        if set(self.config["from_weights"]) - stored.keys() and stored.keys() - self.config.keys() - {"seen"}:
            raise InputError(weights, "these weights were trained by another bundle")
        settings = {key: literal(stored[key]) for key in self.config["from_weights"] if key in stored}
        if "labels" in changed and settings.get("labels", self.config["labels"]) != self.config["labels"]:
            raise UsageError("labels come from the weights and cannot be renamed; train weights for other labels")
        return self.replacing(**{key: value for key, value in settings.items() if key not in changed})

    def replacing(self, **values: Any) -> Recipe:
        return Recipe({**self.config, **values})

    def fingerprint(self, ignoring: Collection[str]) -> str:
        """A hash of every key but those named."""
        kept = {key: value for key, value in self.config.items() if key not in ignoring}
        return hashlib.sha256(json.dumps(kept, sort_keys=True, default=repr).encode()).hexdigest()

    def build(self, key: str, parser: ConfigParser | None = None) -> Any:
        """Makes the object that `key` describes, among those that `parser` has made of this config."""
        parser = parser or ConfigParser(deepcopy(self.config))
        with _config_errors(), _importing_from(parser.get_parsed_content("bundle_root", default=None)):
            return parser.get_parsed_content(key)

    def build_job(self, parser: ConfigParser | None = None) -> Any:
        """Makes the config's `job`, and tells a job that has a `recipe` attribute how it was made.

        Args:
            parser: One that has run the `initialize` steps; without it, they are run here.
        """
        parser = parser or self._initialized()
        if isinstance(seed := self.config.get("seed"), int):
            seed_everything(seed)
        if unset := [key for key in _REQUIRED if self.config.get(key, "") is None]:
            raise UsageError(f"{unset[0]} is required")
        job = self.build("job", parser)
        if hasattr(job, "recipe"):
            job.recipe = self
        return job

    def run(self) -> Any:
        """Takes the steps that MONAI's runner would, and returns what the job does."""
        parser, outcome = self._initialized(), None
        for key in (*self._steps("run"), *self._steps("finalize")):
            if parser[key] == _JOB_STEP:
                outcome = self.build_job(parser).run()
            else:
                self.build(key, parser)
        return outcome

    def _initialized(self) -> ConfigParser:
        parser = ConfigParser(deepcopy(self.config))
        for key in self._steps("initialize"):
            if parser[key] != _CHECK_STEP:
                self.build(key, parser)
        return parser

    def _steps(self, key: str) -> list[str]:
        steps = self.config.get(key) or []
        return [f"{key}::{place}" for place in range(len(steps))] if isinstance(steps, list) else [key]


def load_recipe(
    bundle: str | Path,
    config: str = "inference",
    overrides: Mapping[str, Any] | None = None,
    expressions: Mapping[str, Any] | None = None,
) -> Recipe:
    """Reads one of a bundle's configs and applies overrides. The arguments are those of `load_job`."""
    path = find_config(bundle, config)
    written = read_config(path)
    refuse_old_copy(written, path.parents[1])
    parser = ConfigParser(ConfigParser.load_config_files(path))
    plain = {key: literal(value) for key, value in (overrides or {}).items()}
    for key, value in {**plain, **(expressions or {})}.items():
        try:
            parser[key] = value
        except (LookupError, ValueError, TypeError) as error:
            raise UsageError(f"the config has no key {key!r}") from error
    with _config_errors():
        parser.resolve_macro_and_relative_ids()
    return Recipe.from_overridden(written, parser.get(), path.parents[1])


def read_config(path: Path) -> Config:
    """A config file as MONAI's parser holds it."""
    parser = ConfigParser(read_json(path))
    with _config_errors():
        parser.resolve_macro_and_relative_ids()
    return dict(parser.get())


def refuse_old_copy(config: Config, bundle: str | Path) -> None:
    if is_old_config(config):
        raise UsageError(f"{bundle} is a copy from Hilum 0.2.0; run: hilum upgrade {shlex.quote(str(bundle))}")


def seed_everything(seed: int) -> None:
    # MONAI's set_determinism would also switch off cuDNN's fast kernels.
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def _refuse_unused_keys(written: Config, overridden: Config, bundle: Path) -> None:
    """A key may lose its use to an override, as `axes` does to another inferer, but it must have had one."""
    # Macros are gone from a parsed config, so they are looked for in the files.
    files = "".join(path.read_text(errors="replace") for path in bundle.glob("configs/*.*") if path.is_file())
    references = re.findall(f"@({_ID})", repr((written, overridden))) + re.findall(f"%({_ID})", files)
    used = {*_READ_BY_NAME, *(written.get("from_weights") or ())}
    for reference in references:
        parts = reference.replace("#", "::").split("::")
        used |= {parts[0], "::".join(parts[:2])}
    levels = [("", written, overridden)]
    levels += [(f"{key}::", written.get(key, {}), overridden[key]) for key in _GROUPS if overridden.get(key)]
    for prefix, known, given in levels:
        for key in (key for key in given if prefix + key not in used and not key.startswith("_")):
            if not prefix and key in known and _is_as_shipped(key, given[key]):
                continue  # The user took out what used it.
            if key in known:
                raise UsageError(f"nothing in the config refers to {prefix + key!r}, so it would have no effect")
            hint = "".join(f"; did you mean {match}?" for match in get_close_matches(key, known, n=1))
            raise UsageError(f"the config has no key {key!r}{hint}")


def _is_as_shipped(key: str, value: Any) -> bool:
    configs = map(read_config, shipped_folder("monai_bundles").glob("*/configs/*.json"))
    return any(key in config and config[key] == value for config in configs)


def _like(default: Any, value: Any, key: str) -> Any:
    """An override as its default's kind of value. Fire passes `false` on as text, which Python takes for true."""
    if isinstance(value, str) and value.startswith(("$", "@", "%")):
        return value
    if isinstance(default, bool):
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise UsageError(f"{key} must be true or false, got {value!r}")
        return str(value).lower() in ("true", "1")
    if isinstance(default, int | float) and isinstance(value, str) and value != "null":
        raise UsageError(f"{key} must be a number, got {value!r}")
    return None if value == "null" else value


def _is_path(key: str) -> bool:
    return key.endswith(("_dir", "_file", "_root")) or key in _WEIGHTS


def _refuse_bad_paths(config: Config, changed: set[str]) -> None:
    for key in sorted(changed):
        if _is_path(key) and not isinstance(config[key], str | PathLike | None):
            raise UsageError(f"{key} must be a path, but arrived as {config[key]!r}; start it with ./ to keep it text")


@contextmanager
def _config_errors() -> Iterator[None]:
    """MONAI wraps whatever a constructor raises; this brings the cause back out."""
    try:
        yield
    except (RuntimeError, LookupError, ValueError, ImportError) as error:
        cause: BaseException = error
        while not isinstance(cause, HilumError | OSError) and cause.__cause__ is not None:
            cause = cause.__cause__
        if isinstance(cause, HilumError | OSError):
            raise cause from cause.__cause__
        raise UsageError(f"the config cannot be built: {describe_error(cause)}") from error


@contextmanager
def _importing_from(bundle: str | None) -> Iterator[None]:
    """As under MONAI's runner, a config may name the modules in its bundle's folder."""
    sys.path.append(folder := str(bundle))
    try:
        yield
    finally:
        sys.path.remove(folder)
