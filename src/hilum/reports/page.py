"""The one report frame: a self-contained page, and the same facts as JSON."""

import base64
import dataclasses
import io
import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import jinja2
import numpy as np

import hilum
from hilum.formats.atomic import write_text


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hilum.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {}  # Keeps the order of keys.
    environment.globals["version"] = hilum.__version__
    environment.filters["number"] = format_number
    environment.filters["percent"] = lambda share, digits=1: format_number(share and 100 * share, digits, " %")
    return environment


def write_page(path: Path, template: str, *, title: str, terms: str = "", **context: Any) -> None:
    """Renders a template that extends base.html. `terms` are those of the weights used."""
    write_text(path, _templates().get_template(template).render(title=title, terms=terms, **context))


def format_number(value: float | None, digits: int = 0, unit: str = "") -> str:
    """A figure for people; a dash where there is none."""
    return "\N{EN DASH}" if value is None or not math.isfinite(value) else f"{value:,.{digits}f}{unit}"


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture_uri(pixels: np.ndarray, image_format: str = "jpeg", quality: int = 85) -> str:
    """A grey, RGB or (as PNG) RGBA uint8 picture, ready for an `src` attribute."""
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, quality=quality)
    return data_uri(buffer.getvalue(), f"image/{image_format}")


def plain(value: Any) -> Any:
    """Dataclasses, arrays and paths as JSON's own types; NaN and infinity become None."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value


def versions(format_version: int) -> dict[str, Any]:
    """What every report.json begins with."""
    return {"format_version": format_version, "hilum_version": hilum.__version__}


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n")
