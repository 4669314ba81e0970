"""The page's JavaScript: three.js, and our own modules."""

import re
from functools import cache
from pathlib import Path

import trimesh
from trimesh.viewer.notebook import scene_to_html

from hilum.reports.page import data_uri

_MODULES = Path(__file__).parents[1] / "templates" / "chest" / "scripts"


@cache
def three_js() -> str:
    """The library and its licence, which begin the script of trimesh's viewer. Without it the page has only planes."""
    viewer = scene_to_html(trimesh.Scene(trimesh.creation.box()))
    library = re.search(r"<script>(/\*\*.*?Three\.js Authors.*?\*/\s*[^\n]*)", viewer, re.DOTALL)
    return library[1] if library else ""


@cache
def import_map() -> dict[str, dict[str, str]]:
    """Lets the modules import each other by name, such as `core/state`, inside one file."""
    names = {path.relative_to(_MODULES).with_suffix("").as_posix(): path for path in sorted(_MODULES.rglob("*.js"))}
    sources = {name: path.read_bytes() + f"//# sourceURL={name}.js".encode() for name, path in names.items()}
    return {"imports": {name: data_uri(source, "text/javascript") for name, source in sources.items()}}
