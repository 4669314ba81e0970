"""`hilum mesh`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Output
from hilum.workflows.console import say


def mesh(
    source: Annotated[Path, typer.Argument(metavar="LABEL_MAP", help="A NIfTI, NRRD or MHA file of labels.")],
    output: Output,
    labels: Annotated[
        str | None, typer.Option(help="Names and colours: a shipped label set, such as lobes, or a .json file.")
    ] = None,
) -> None:
    """Any label map to closed, smooth STL meshes and a glTF scene."""
    from hilum.workflows.meshing import mesh_label_map

    surfaces = mesh_label_map(source, output, labels)
    say(f"{', '.join(surface.label.name for surface in surfaces)} -> {output / 'meshes'} and {output / 'scene.glb'}")
