"""The `hilum` command."""

import importlib
import pkgutil
from typing import Annotated

import typer

import hilum
from hilum.cli import commands
from hilum.workflows.bundles import SHORT_NAMES
from hilum.workflows.console import exit_on_error


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(hilum.__version__)
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Chest CT and surgical video to masks, meshes and reports. Research software, not a medical device."""


def build_app() -> typer.Typer:
    """Every module of `hilum.cli.commands` gives the command of its name. The five tasks come first."""
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in dict.fromkeys([*SHORT_NAMES, *(module.name for module in pkgutil.iter_modules(commands.__path__))]):
        command = getattr(importlib.import_module(f"{commands.__name__}.{name}"), name)
        # Inside the command, or typer would swallow Ctrl-C without a word.
        app.command(name, short_help=command.__doc__)(exit_on_error()(command))
    return app


def main(arguments: list[str] | None = None) -> None:
    build_app()(arguments, prog_name="hilum")
