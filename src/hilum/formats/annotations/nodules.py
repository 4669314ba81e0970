"""Pairs CT scans with their nodules: masks, LIDC XML, or a table like LUNA16's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import cc3d
import cv2
import numpy as np

from hilum.core.errors import InputError
from hilum.core.specs import load_spec
from hilum.core.volume import Geometry, Volume
from hilum.formats.annotations.scans import labels_on_scan, names_of, stem_of
from hilum.formats.studies import Study, find_studies
from hilum.formats.tables.nodule_points import read_nodule_points
from hilum.formats.volumes import is_volume_file, read_volume

UNSURE = 255
"""Where a mark counts neither way, and nothing is learnt."""
SPOT_MM = 6.0
"""The width given to what a reader marked with one point."""
MOST_SUBSOLID = 3
"""Of LIDC's ratings of texture, from 1 for ground glass to 5 for solid."""

Ball = Sequence[float]
"""x, y and z in LPS, and a diameter; all in mm."""


class DrawnNodules(NamedTuple):
    """Nodules on a scan's grid, numbered from 1, and `UNSURE`; with the readers' rating of texture, where known."""

    labels: Volume
    textures: dict[int, float]


@dataclass(frozen=True)
class NoduleLabels:
    """A study and what is known of its nodules: a mask or XML `file`, else `balls`, of which there may be none.

    Attributes:
        doubts: Lesions that nobody outlined.
    """

    study: Study
    names: Sequence[str] = ()
    file: Path | None = None
    balls: Sequence[Ball] = ()
    doubts: Sequence[Ball] = field(default=())

    def read(self, ct: Volume) -> DrawnNodules:
        labels, textures = np.zeros(ct.array.shape, np.uint8), {}
        for ball in self.doubts:
            labels[_voxels_in(ball, ct.geometry)] = UNSURE
        if self.file is None:
            for value, ball in enumerate(self.balls, start=1):
                if not (voxels := _voxels_in(ball, ct.geometry))[0].size:
                    raise InputError(self.study.path or self.study.case, "a nodule of the table lies outside this scan")
                labels[voxels] = _checked(value, self.study.path or self.study.case)
        elif is_volume_file(self.file):
            drawn = read_volume(self.file)
            values = labels_on_scan(drawn, ct.geometry, self.file)
            pieces, count = cc3d.connected_components(values, return_N=True)
            _checked(count, self.file)
            labels = np.where(pieces > 0, pieces, labels).astype(np.uint8)
        else:
            textures = _draw_lidc(self.file, ct.geometry, labels)
        return DrawnNodules(ct.with_array(labels), textures)


def find_nodule_labels(
    source: str | Path, labels: str | Path | None = None, exclude: str | Path | None = None
) -> list[NoduleLabels]:
    """Every scan under `source`, with its nodules. data_specs/datasets/nodules.json has the naming rules.

    Args:
        labels: A folder of masks or LIDC XML, if `source` does not hold them; or a table of nodules, in which case a
            scan that it does not list has none.
        exclude: A folder that is not input.
    """
    source, spec = Path(source).absolute(), load_spec("datasets/nodules")
    if labels is not None and not Path(labels).exists():
        raise InputError(labels, "no such file or folder")
    table = _read_balls(Path(labels)) if labels is not None and Path(labels).is_file() else None
    files: dict[str, set[Path]] = {}
    for path in (path.absolute() for folder in (source, labels) if folder for path in Path(folder).rglob("[!.]*")):
        if exclude and path.is_relative_to(Path(exclude).absolute()):
            continue
        if path.suffix.lower() == ".xml" and (series := _series_of(path)):
            files.setdefault(series, set()).add(path)
        elif is_volume_file(path):
            for suffix in (one for one in spec["mask_suffixes"] if stem_of(path).endswith(one)):
                name = stem_of(path).removesuffix(suffix).rstrip("-_. ") or path.parent.name.lower()
                files.setdefault(name, set()).add(path)
    masks, found = set().union(*files.values()), []
    for study in find_studies(source, exclude=exclude):
        if study.file and Path(study.file.path) in masks:
            continue
        if study.problem:
            raise InputError(study.path or study.case, str(study.problem))
        names = names_of(study, source)
        doubts = next((spec["public_scans"][name] for name in names if name in spec["public_scans"]), None)
        own = sorted(next((files[name] for name in names if name in files), ()))
        if table is not None:
            found.append(
                NoduleLabels(study, names, balls=[ball for name in set(names) for ball in table.get(name, ())])
            )
        elif len(own) > 1 or any(one.file in own for one in found):
            raise InputError(own[0].name, "each scan needs one file of nodules, named after that scan alone")
        elif own or doubts is not None:
            found.append(NoduleLabels(study, names, own[0] if own else None, doubts=doubts or ()))
        else:
            cause = "has no <scan>_nodules.nii.gz or LIDC XML, and no table was given; an empty mask means no nodule"
            raise InputError(study.path or study.case, cause)
    if table is not None and not any(one.balls for one in found):
        raise InputError(str(labels), "names none of these scans")
    return sorted(found, key=lambda one: one.study.case)


def _read_balls(path: Path) -> dict[str, list[Ball]]:
    table: dict[str, list[Ball]] = {}
    for name, points in read_nodule_points(path).items():
        if not name or any(len(point) < 4 for point in points):
            raise InputError(path, "every nodule needs its series, x, y, z and diameter")
        table.setdefault(name.lower(), []).extend(points)
    return table


def _checked(count: int, source: str | Path) -> int:
    if count >= UNSURE - 3:
        raise InputError(source, f"more than the limit of {UNSURE - 4} nodules in one scan")
    return count


def _voxels_in(ball: Ball, grid: Geometry) -> tuple[np.ndarray, ...]:
    """The nearest voxel counts, however small the ball."""
    centre, reach = grid.to_index(ball[:3]), ball[3] / 2 / grid.spacing
    low, high = np.maximum(np.floor(centre - reach), 0), np.minimum(np.ceil(centre + reach) + 1, grid.shape)
    indices = np.indices(np.maximum(high - low, 0).astype(int)).reshape(3, -1).T + low.astype(int)
    inside = (np.linalg.norm((indices - centre) / reach, axis=1) <= 1) | (indices == np.rint(centre)).all(axis=1)
    return tuple(indices[inside].T)


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, LookupError) as error:
        raise InputError(path, f"not readable XML: {error}") from error


def _series_of(path: Path) -> str:
    """Empty for XML of another kind."""
    return _parse(path).findtext("{*}ResponseHeader/{*}SeriesInstanceUid", "").strip()


def _draw_lidc(path: Path, grid: Geometry, labels: np.ndarray) -> dict[int, float]:
    """A nodule is what half of the readers outlined, and takes the voxels that half of those drew.

    All else that anyone marked is `UNSURE`, as in LUNA16.
    """
    sessions, outlines = _parse(path).findall("{*}readingSession"), []
    votes = np.zeros(grid.shape, np.uint8)
    try:
        for mark in (one for session in sessions for one in session if one.find(".//{*}xCoord") is not None):
            rois = list(_rois(mark, grid))
            if max(len(points) for _, points, _ in rois) > 2:
                voxels = _filled(rois, grid)
                votes[voxels] += 1
                outlines.append((voxels, float(mark.findtext("{*}characteristics/{*}texture") or "nan")))
            else:
                plane, points, _ = rois[0]
                labels[_voxels_in([*grid.to_patient([plane, *points[0, ::-1]]), SPOT_MM], grid)] = UNSURE
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(path, "holds a mark that is incomplete, or lies on no slice of its scan") from error
    labels[votes > 0] = UNSURE
    pieces, textures, value = cc3d.connected_components(votes > 0), {}, 0
    owners = [int(pieces[voxels].max(initial=0)) for voxels, _ in outlines]
    for piece in sorted(set(owners) - {0}):
        own = [outline for outline, owner in zip(outlines, owners, strict=True) if owner == piece]
        if 2 * len(own) >= len(sessions):
            value = _checked(value + 1, path)
            for voxels, _ in own:
                labels[voxels] = np.where(
                    2 * votes[voxels] >= min(len(own), votes[voxels].max() * 2), value, labels[voxels]
                )
            if ratings := [rating for _, rating in own if rating > 0]:
                textures[value] = float(np.median(ratings))
    return textures


def _rois(mark: ElementTree.Element, grid: Geometry) -> Iterator[tuple[int, np.ndarray, bool]]:
    """Each outline's slice, its (N, 2) columns and rows, and whether it includes or cuts out."""
    heights = grid.to_patient(np.arange(grid.shape[0])[:, None] * [1, 0, 0])[:, 2]
    for roi in mark.findall("{*}roi") or [mark]:
        gaps = np.abs(heights - float(roi.findtext("{*}imageZposition", "")))
        if gaps.min() > grid.spacing[0]:
            raise ValueError
        points = [[int(one.text or "") for one in roi.findall(f".//{{*}}{axis}Coord")] for axis in "xy"]
        yield (
            int(gaps.argmin()),
            np.array(points, np.int32).T.copy(),
            roi.findtext("{*}inclusion", "").strip().lower() != "false",
        )


def _filled(rois: list[tuple[int, np.ndarray, bool]], grid: Geometry) -> tuple[np.ndarray, ...]:
    """With the drawn line itself."""
    planes = {plane: np.zeros(grid.shape[1:], np.uint8) for plane, _, _ in rois}
    for plane, points, includes in sorted(rois, key=lambda roi: not roi[2]):
        cv2.fillPoly(planes[plane], [points], int(includes))
    return tuple(np.concatenate([np.insert(np.argwhere(one), 0, at, axis=1) for at, one in planes.items()]).T)
