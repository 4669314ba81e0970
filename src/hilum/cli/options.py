"""Options that commands share. Each sets a config key; left out, the config decides."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from hilum.cli.startup import import_monai_lean, owns_process
from hilum.core.errors import UsageError
from hilum.workflows.bundle.finding import config_keys

Bundle = Annotated[str, typer.Argument(help="A bundle's folder, name or short command, such as lung or track.")]
Output = Annotated[Path, typer.Option("-o", "--output", help="The folder for the results.")]
Weights = Annotated[Path | None, typer.Option(help="A model.pt, or a training run's folder, instead of the bundle's.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str | None, typer.Option(help="auto, bfloat16 or float32.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Processes that share the inputs.")]
Scheduler = Annotated[str | None, typer.Option(help="Address of a dask.distributed scheduler to run on.")]
Structures = Annotated[
    str | None,
    typer.Option(
        "--dicom-structures",
        help="What the SEG and SR hold: all, scored (the default for a PACS), or a list such as lungs,lobes.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Overrides any config key; VALUE is JSON or text. Repeatable."),
]


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """`--set` options as config overrides."""
    parsed = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, got {setting!r}")
        try:
            parsed[key] = json.loads(text)
        except ValueError:
            parsed[key] = text
    return parsed


def _describes_components(value: Any) -> bool:
    items = value if isinstance(value, list) else ()
    return isinstance(value, dict) or any(isinstance(item, dict) and "_target_" in item for item in items)


def run_bundle(bundle: str, config: str, settings: list[str] | None = None, **options: Any) -> None:
    """Runs a bundle's config with the options that were given, named as its keys, and exits with its status."""
    if status := getattr(recipe_of(bundle, config, settings, **options).run(), "exit_status", 0):
        raise SystemExit(status)


def recipe_of(bundle: str, config: str, settings: list[str] | None = None, **options: Any) -> Any:
    """A bundle's config, with the options that were given."""
    if config == "inference" and not settings and owns_process():
        import_monai_lean()
    from hilum.workflows.bundle.recipe import load_recipe  # Imports torch, which --help must not wait for.

    given = config_keys({key: value for key, value in options.items() if value is not None})
    parsed = parse_settings(settings)
    # JSON objects may describe components, such as another inferer or a list of handlers. Everything else stays data.
    components = {key: value for key, value in parsed.items() if _describes_components(value)}
    data = {key: value for key, value in parsed.items() if key not in components}
    return load_recipe(bundle, config, given | data, components)
