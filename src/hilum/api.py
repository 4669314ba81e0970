"""One function for each task, for scripts and notebooks.

Keyword options are the short command's options, or any other key of the bundle's config. Errors are those of
`hilum.core.errors`. MONAI is imported by the first call that needs it.

Example:
    >>> from hilum import api
    >>> (case,) = api.lung("export/", "results/", mask_only=True)
    >>> case.report["lungs"]["both"]["volume_ml"]
"""

from __future__ import annotations

from collections.abc import Sequence
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hilum.core.outcome import CaseResult
from hilum.core.specs import read_json
from hilum.runtime.memory import collector_paused
from hilum.workflows.bundle.finding import config_keys, for_network

if TYPE_CHECKING:
    from hilum.core.comparison import Comparison
    from hilum.core.volume import Surface
    from hilum.formats.studies import Study


def lung(source: str | Path, output: str | Path, *, check: bool = True, **options: Any) -> list[CaseResult]:
    """Segments every chest CT study of an export, a folder of volume files or a DICOMweb URL.

    Args:
        output: Gets summary.csv and a folder for each case.
        check: Raises the first case's error once all are done. Without it, read each case's `status`.
    """
    return _infer("lung", source, output, check, options)


def overlay(video: str | Path, output: str | Path, *, check: bool = True, **options: Any) -> list[CaseResult]:
    """Finds the catheter's pose, and draws `mesh` on it. The arguments are like those of `lung`."""
    return _infer("overlay", video, output, check, options)


def track(video: str | Path, output: str | Path, *, check: bool = True, **options: Any) -> list[CaseResult]:
    """Finds and follows soft-tissue targets. The arguments are like those of `lung`."""
    return _infer("track", video, output, check, options)


def guide(video: str | Path, output: str | Path, *, check: bool = True, **options: Any) -> list[CaseResult]:
    """Segments tissues and tools, and draws a cutting curve. The arguments are like those of `lung`."""
    return _infer("guide", video, output, check, options)


def puncture(video: str | Path, output: str | Path, *, check: bool = True, **options: Any) -> list[CaseResult]:
    """Follows a needle by image and `force`, and gives advice. The arguments are like those of `lung`."""
    return _infer("puncture", video, output, check, options)


def inspect(source: str | Path) -> list[Study]:
    """Every study of an export from its headers; `verdicts` holds each series and why it is or is not chosen."""
    from hilum.formats.studies import find_studies

    return find_studies(expanduser(source))


def mesh(label_map: str | Path, output: str | Path, *, labels: str | Path | None = None) -> list[Surface]:
    """Writes STL files and a glTF scene, and returns the surfaces."""
    from hilum.workflows.ct.meshing import mesh_label_map

    return mesh_label_map(expanduser(label_map), expanduser(output), labels)


def train(
    bundle: str | Path,
    data: str | Path,
    output: str | Path,
    *,
    anatomy: bool = False,
    nodules: bool = False,
    **options: Any,
) -> Path:
    """Trains or resumes, and returns the file to pass as `weights`, `anatomy_weights` or `nodule_weights`.

    With `pick`, it only writes so many frames of the video `data` for labelling, and returns their folder.
    """
    config, key = for_network("pick" if "pick" in options else "train", anatomy=anatomy, nodules=nodules)
    _run(bundle, config, data, output, {key if name == "weights" else name: one for name, one in options.items()})
    return Path(output, "" if "pick" in options else "model.pt").expanduser()


def evaluate(
    bundle: str | Path, data: str | Path, output: str | Path, *, nodules: bool = False, **options: Any
) -> dict[str, Any]:
    """Scores a bundle against reference labels, and returns the content of its report.json."""
    config, key = for_network("evaluate", nodules=nodules)
    _run(bundle, config, data, output, {key if name == "weights" else name: one for name, one in options.items()})
    return dict(read_json(Path(output, "report.json").expanduser()))


def compare(
    table: str | Path,
    other: str | Path | None = None,
    *,
    group: str | None = None,
    answers: Sequence[str] = (),
    measures: Sequence[str] = (),
    structure: str | None = None,
    output: str | Path | None = None,
) -> list[Comparison]:
    """Tests two groups' scores by t test and their answers by chi-square."""
    from hilum.workflows.comparing import compare_tables

    second, folder = (None if path is None else expanduser(path) for path in (other, output))
    return compare_tables(
        expanduser(table),
        second,
        group=group,
        answers=answers,
        measures=measures,
        structure=structure,
        output_dir=folder,
    )


def export(bundle: str | Path, output: str | Path, **options: Any) -> Path:
    """Writes a bundle's network as ONNX, checked against torch, and returns the file."""
    from hilum.workflows.bundle.export import export_bundle

    return export_bundle(bundle, expanduser(output), options)


def copy(bundle: str | Path, output: str | Path, *, weights: str | Path | None = None) -> Path:
    """Copies a bundle to a new folder, with other `weights` if given, and returns that folder."""
    from hilum.workflows.bundle.copy import copy_bundle

    return copy_bundle(bundle, output, weights)


def upgrade(bundle: str | Path) -> list[str]:
    """Brings a copy of a bundle up to this release, and returns the changes of yours that it could not carry over."""
    from hilum.workflows.bundle.upgrade import upgrade_bundle

    return upgrade_bundle(bundle)


def _infer(
    bundle: str, source: str | Path, output: str | Path, check: bool, options: dict[str, Any]
) -> list[CaseResult]:
    outcome = _run(options.pop("bundle", bundle), "inference", source, output, options)
    if check:
        outcome.raise_first_error()
    return list(outcome.cases)


def _run(bundle: str | Path, config: str, source: str | Path, output: str | Path, options: dict[str, Any]) -> Any:
    with collector_paused():
        from hilum.workflows.bundle.recipe import load_recipe

    return load_recipe(bundle, config, {"dataset_dir": source, "output_dir": output, **config_keys(options)}).run()
