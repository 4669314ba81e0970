"""A survey as bytes, so that a new nodule, margin or resection need not find the anatomy again."""

from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.skeleton import NamedTree, Skeleton, VoxelGraph
from hilum.chest.survey import Facts, Survey
from hilum.core.anatomy import LabelMap
from hilum.formats.packing import pack, unpack


@dataclass(frozen=True)
class _Tree:
    """A `NamedTree` less the pairs of touching voxels, which are many and follow from the voxels."""

    parents: np.ndarray
    points: np.ndarray
    radii: np.ndarray
    voxel_steps: np.ndarray
    owners: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Checkpoint:
    """What the stages so far have added to a survey."""

    facts: Facts
    maps: dict[str, LabelMap]
    trees: dict[str, _Tree]

    @classmethod
    def of(cls, survey: Survey) -> "Checkpoint":
        trees = {name: _flat(tree) for name, tree in survey.trees.items()}
        return cls(deepcopy(Facts(**_facts(survey))), dict(survey.maps), trees)

    def __bytes__(self) -> bytes:
        return pack(self)


def resume(survey: Survey, checkpoint: bytes) -> None:
    """Gives a new survey of the same scan and lungs what the checkpoint's stages found."""
    stored, grid = unpack(checkpoint, Checkpoint), survey.grid.geometry
    vars(survey).update(_facts(stored.facts))
    for name, found in stored.maps.items():
        survey.maps[name] = replace(found, working=found.working and survey.lungs.with_array(found.working.array))
    for name, tree in stored.trees.items():
        mask = np.zeros(grid.shape, bool)
        mask.ravel()[np.cumsum(tree.voxel_steps)] = True
        skeleton = Skeleton(Forest(tree.parents), tree.points, tree.radii, VoxelGraph.of(mask, grid), tree.owners)
        survey.trees[name] = NamedTree(skeleton, tree.labels, survey.maps[name].spec)


def _facts(facts: Facts) -> dict[str, Any]:
    return {field.name: getattr(facts, field.name) for field in fields(Facts)}


def _flat(tree: NamedTree) -> _Tree:
    skeleton, order = tree.skeleton, np.argsort(tree.skeleton.graph.voxels, kind="stable")
    steps, owners = np.diff(skeleton.graph.voxels[order], prepend=0), skeleton.owners[order]
    return _Tree(skeleton.forest.parents, skeleton.points, skeleton.radii, steps, owners, tree.labels)
