"""Puts a user's corrections in place of what a stage found, unless they contradict the scan."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.chest.lobes.conventions import adopt_lobes
from hilum.chest.survey import Survey
from hilum.core.anatomy import Origin
from hilum.core.chest.corrections import BranchEdit, Corrections, EditedMap
from hilum.core.errors import RefusedError
from hilum.core.scan import SIDES, LungMask
from hilum.core.specs import LabelSet, load_labels
from hilum.core.volume import Volume, label_volumes_ml

MOST_STRAY_SHARE = 0.5
"""Of a label or a map that lies where it cannot. A slip of the brush stays under it; another scan's map does not."""
BRANCH_REACH_MM = 5.0
_POSSIBLE_HU = {"airways": (-np.inf, -300, "in solid tissue"), "vessels": (-850, np.inf, "in air")}
_GENERIC_VESSELS = {"artery": "pulmonary artery", "vein": "pulmonary vein"}


def correct_lungs(mask: LungMask, edited: EditedMap) -> LungMask:
    """The user's lungs, with the coverage and notes of Hilum's."""
    counts = _overlaps(edited.labels.array, mask.labels.array)
    with _naming(edited):
        if not counts[1:].any():
            raise RefusedError("it is empty")
        _refuse_other_side(counts, load_labels("lungs"))
        if counts[1:, 0].sum() > 2 * counts[1:, 1:].sum():  # An airless lung that was added may well be half.
            raise RefusedError("most of it lies outside the lungs")
    sides = tuple(name for name, value in SIDES.items() if counts[value].any())
    return replace(mask, labels=edited.labels, coverage=replace(mask.coverage, lungs=sides))


def correct(survey: Survey, structure: str, corrections: Corrections) -> None:
    """Applies the corrections to a structure that a stage has just given. Doing so twice changes nothing more."""
    if edited := corrections.maps.get(structure):
        with _naming(edited):
            _adopt(survey, structure, edited.labels)
    if edits := [edit for edit in corrections.branches if edit.structure == structure]:
        found, tree = survey.need(structure), survey.tree(structure)
        given = dict(found.origins)
        for edit in edits:
            tree, value = _renamed(tree, edit)
            given[value] = "given"
        survey.add(structure, tree, found.reason, given)


def _adopt(survey: Survey, structure: str, labels: Volume) -> None:
    own, lungs = survey.need(structure), survey.source_lungs
    _refuse_other_side(_overlaps(labels.array, lungs.array), own.spec)
    if own.spec.structure.divides_lungs:
        return _adopt_parts(survey, structure, labels)
    _refuse_impossible_density(structure, labels, survey.source_ct)
    counts = _overlaps(labels.array, own.source.array if own.source else np.zeros_like(labels.array))
    np.fill_diagonal(counts, 0)
    present = label_volumes_ml(labels)  # What follows from the labels that the user left alone must stay as it is.
    origins: dict[int, Origin] = {value: "given" for value in present if counts[value].any() or counts[:, value].any()}
    tree = survey.trees.get(structure)
    adopted = _relabelled(survey, tree, own.source, labels) if tree and own.source else labels
    survey.add(structure, adopted, None, own.origins | origins)
    if present:
        survey.maps[structure] = replace(survey.maps[structure], source=labels)


def _adopt_parts(survey: Survey, structure: str, labels: Volume) -> None:
    """Lobes or segments, cut to the lungs. Those that the user left alone keep what they rest on."""
    own, lobes = survey.need(structure), load_labels("lobes")
    inside = labels.with_array(labels.array * (survey.source_lungs.array > 0))
    if np.count_nonzero(inside.array) < MOST_STRAY_SHARE * np.count_nonzero(labels.array):
        raise RefusedError("most of it lies outside the lungs")
    counts = _overlaps(inside.array, own.source.array if own.source else np.zeros_like(inside.array))
    present = {value for value in np.flatnonzero(counts.any(axis=1)).tolist() if value}
    np.fill_diagonal(counts, 0)
    changed = [one for one in own.spec if counts[one.value].any() or counts[:, one.value].any()]
    if structure == "lobes":
        adopt_lobes(survey.grid.sample_labels(inside), survey.lungs)
        values, moved = {one.value for one in changed}, {name for one in changed for name in one.properties["fissures"]}
        survey.fissures = [one for one in survey.fissures if one.name not in moved]
        survey.absent, survey.collapsed = set(survey.absent) - values, set(survey.collapsed) - values
        reasons = dict.fromkeys(values - present, "it is not in your map")
    else:
        _refuse_other_lobe(inside, survey.need("lobes").source, own.spec)
        values = {lobes[one.properties["lobe"]].value for one in changed}
        divided = {lobes[own.spec[value].properties["lobe"]].value for value in present}
        reasons = dict.fromkeys(values - divided, "your map has no segments for it")
    survey.undetermined = {lobe: why for lobe, why in survey.undetermined.items() if lobe not in values} | reasons
    reason = "; ".join(f"{lobes[lobe].name}: {why}" for lobe, why in sorted(survey.undetermined.items())) or None
    origins: dict[int, Origin] = {one.value: "given" for one in changed if one.value in present}
    survey.add(structure, inside, reason, own.origins | origins, own.bases)


def _relabelled(survey: Survey, tree: NamedTree, own: Volume, edited: Volume) -> NamedTree | np.ndarray:
    """The tree with the user's labels. Thick slices hold too little of a thin branch to trace it again from them."""
    skeleton = tree.skeleton
    before, after = (values_at(one, skeleton.graph.points) for one in (own, edited))
    votes = np.zeros((len(tree.labels), 256), np.int32)
    np.add.at(votes, (skeleton.owners[before > 0], after[before > 0]), 1)
    # A node that no slice meets follows its parent if they shared a name. Adding 1 lets an erasure pass on too.
    follows = (tree.labels == tree.labels[skeleton.forest.upstream]) & (skeleton.forest.parents >= 0)
    decided = np.where(votes.any(axis=1), votes.argmax(axis=1) + 1, (tree.labels.astype(int) + 1) * ~follows)
    renamed = replace(tree, labels=(skeleton.forest.inherit(decided) - 1).astype(np.uint8))
    added = edited.with_array(edited.array * (own.array == 0))
    if renamed.labels.all() and not added.array.any():
        return renamed
    painted = renamed.paint()
    return np.where(painted > 0, painted, survey.grid.sample_labels(added).array)


def _renamed(tree: NamedTree, edit: BranchEdit) -> tuple[NamedTree, int]:
    """The tree after one edit, and the label that the branch then has."""
    skeleton, forest = tree.skeleton, tree.skeleton.forest
    gaps = np.linalg.norm(skeleton.points - edit.point, axis=1)
    if not (gaps - skeleton.radii <= BRANCH_REACH_MM).any():
        place = ", ".join(f"{value:.1f}" for value in edit.point)
        raise RefusedError(f"corrections.json: no branch of the {edit.structure} lies at ({place}) mm LPS")
    node = int(gaps.argmin())
    old = tree.spec[int(tree.labels[node])]
    if edit.name is None and old.properties["kind"] == edit.kind:
        return tree, old.value
    new = tree.spec[edit.name or _GENERIC_VESSELS[str(edit.kind)]]
    while (
        (parent := forest.parents[node]) >= 0 and forest.children[parent] == [node] and tree.labels[parent] == old.value
    ):
        node = parent
    beyond = forest.spread(np.arange(len(forest)) == node, np.logical_or) & (tree.labels == old.value)
    return replace(tree, labels=np.where(beyond, new.value, tree.labels).astype(np.uint8)), new.value


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How many voxels have each pair of values, leaving out those that are 0 in both."""
    either = (first > 0) | (second > 0)
    return np.bincount(first[either].astype(np.intp) * 256 + second[either], minlength=256**2).reshape(256, 256)


def _refuse_other_side(with_lungs: np.ndarray, spec: LabelSet) -> None:
    for label in (label for label in spec if label.properties.get("laterality") in SIDES):
        (other,) = SIDES.keys() - {label.properties["laterality"]}
        if with_lungs[label.value, SIDES[other]] > MOST_STRAY_SHARE * with_lungs[label.value].sum():
            raise RefusedError(f"most of its {label.name} lies in the scan's {other} lung")


def _refuse_other_lobe(segments: Volume, lobes: Volume | None, spec: LabelSet) -> None:
    counts = _overlaps(segments.array, lobes.array if lobes else np.zeros_like(segments.array))
    for label, lobe in ((label, lobe) for label in spec for lobe in load_labels("lobes")):
        stray = counts[label.value, lobe.value] * (lobe.name != label.properties["lobe"])
        if stray > MOST_STRAY_SHARE * counts[label.value].sum():
            raise RefusedError(f"most of its {label.name} lies in the {lobe.name}; correct the lobes as well")


def _refuse_impossible_density(structure: str, labels: Volume, ct: Volume) -> None:
    if structure in _POSSIBLE_HU and labels.array.any():
        (lowest, highest, where), hu = _POSSIBLE_HU[structure], ct.array[labels.array > 0]
        if np.mean((hu < lowest) | (hu > highest)) > MOST_STRAY_SHARE:
            raise RefusedError(f"most of it lies {where}")


@contextmanager
def _naming(edited: EditedMap) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise RefusedError(f"your {edited.file} contradicts the scan: {error}. Mend it, or move it away") from None
