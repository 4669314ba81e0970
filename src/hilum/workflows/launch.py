"""Starts a bundle's job: from `python -m monai.bundle run`, from `hilum` and from Python, through one Recipe."""

import gc
import inspect
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from hilum.core.errors import UsageError
from hilum.workflows.bundle.finding import find_config
from hilum.workflows.bundle.recipe import Recipe, literal
from hilum.workflows.console import exit_on_error

_NEED_DATA = ("dataset", "evaluator", "train::dataset", "train::trainer")


def load_recipe(
    bundle: str | Path,
    config: str = "inference",
    overrides: Mapping[str, Any] | None = None,
    expressions: Mapping[str, Any] | None = None,
) -> Recipe:
    """Reads one of a bundle's configs and applies overrides.

    Args:
        bundle: A bundle's folder, or a shipped bundle's name or short command.
        config: `inference`, `train` or `evaluate`.
        overrides: Config keys (nested ones as `a#b`) to plain values. Text stays text.
        expressions: Like `overrides`, but in config syntax: `$`, `@` and `_target_` are interpreted.
    """
    path = find_config(bundle, config)
    written = ConfigParser.load_config_files(path)
    parser = ConfigParser(deepcopy(written))
    plain = {key: literal(value) for key, value in (overrides or {}).items()}
    for key, value in {**plain, **(expressions or {})}.items():
        try:
            parser[key] = value
        except (LookupError, ValueError, TypeError) as error:
            raise UsageError(f"the config has no key {key!r}") from error
    return Recipe.from_overridden(ConfigParser(written).get(), parser.get(), path.parents[1])


def load_job(
    bundle: str | Path,
    config: str = "inference",
    overrides: Mapping[str, Any] | None = None,
    expressions: Mapping[str, Any] | None = None,
) -> Any:
    """Builds a bundle's job, ready to `run()`. The arguments are those of `load_recipe`."""
    return load_recipe(bundle, config, overrides, expressions).build_job()


def run_to_exit_status(job: Any) -> None:
    """Runs a job, and ends the process with the `exit_status` of what it returns, if that is not 0."""
    if status := getattr(job.run(), "exit_status", 0):
        raise SystemExit(status)


def launch() -> None:
    """What a config's `run` calls."""
    gc.freeze()  # Spares every later collection, and the one at exit, a walk through all that MONAI imported.
    with exit_on_error():
        workflow = _running_workflow()
        config = workflow.parser.get()
        written = _written_config(workflow)
        run_to_exit_status(Recipe.from_overridden(written, config, Path(locate_bundle())).build_job())


def initialize() -> None:
    """What a config's `initialize` calls, so that a host can look at a bundle before it has any data.

    MONAI builds a property merely to see that it exists. Those that need data are None until `dataset_dir` is set.
    """
    parser = _running_workflow().parser
    if parser.get("dataset_dir") is None:
        parser.ref_resolver.resolved_content.update({key: None for key in _NEED_DATA if key in parser})


def locate_bundle() -> str:
    """The folder of the bundle whose config MONAI is running, so that weights come from beside that config."""
    return str(_running_workflow().config_root_path.resolve().parent)


def _running_workflow() -> ConfigWorkflow:
    # MONAI tells a config neither where it lies nor what was overridden; its workflow, up the stack, knows both.
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            return workflow
        frame = frame.f_back
    raise UsageError("bundle_root is required when a config is read without MONAI's ConfigWorkflow")


def _written_config(workflow: ConfigWorkflow) -> dict[str, Any]:
    """The config as its files have it. The workflow forgets their names, but MONAI's `run` still holds them."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_locals.get("workflow") is workflow and frame.f_locals.get("config_file"):
            return _parsed(frame.f_locals["config_file"])
        frame = frame.f_back
    # Started some other way: take the config in that folder that has most keys in common with what is running.
    running = workflow.parser.get()
    candidates = [_parsed(path) for path in sorted(workflow.config_root_path.glob("*.json"))]
    return max(candidates, key=lambda config: len(config.keys() & running.keys()) - len(config.keys() - running.keys()))


def _parsed(files: Any) -> dict[str, Any]:
    parser = ConfigParser(ConfigParser.load_config_files(files))
    parser.resolve_macro_and_relative_ids()
    return dict(parser.get())
