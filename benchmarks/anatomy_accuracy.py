"""The tables of docs/anatomy.md.

Usage: python benchmarks/anatomy_accuracy.py [scans | textures | shapes]. Without an argument, the scans.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from xml.etree import ElementTree

import cc3d
import cv2
import numpy as np
from scipy.spatial import KDTree
from timing import DATA, print_table

from hilum.chest.airways.naming import name_bronchi
from hilum.chest.anatomy import ChestAnalysis
from hilum.chest.geometry.filters import smooth
from hilum.chest.geometry.grid import points_of, resize_field
from hilum.chest.geometry.skeleton import NamedTree, Skeleton, VoxelGraph
from hilum.chest.nodules.outline import outline_nodules
from hilum.chest.nodules.texture import find_texture
from hilum.core.anatomy import NOT_DETERMINED, Anatomy
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, bounding_box, resample
from hilum.formats.studies import read_only_scan
from hilum.formats.volumes import read_volume
from hilum.synthetic.ct.phantom import ARTERY, VEIN, make_phantom
from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.ct.segmenter import LungSegmenter

CT = DATA / "ct"
THIN = ("R01-001", "LIDC-IDRI-0002")
LIDC = ("LIDC-IDRI-0001", "LIDC-IDRI-0002", "LIDC-IDRI-0003")


@cache
def segmenter() -> LungSegmenter:
    return load_recipe("lung", "evaluate", {"dataset_dir": "unused", "output_dir": "unused"}).build("segmenter")


@cache
def scan(name: str) -> tuple[Volume, Volume]:
    ct = read_only_scan(next(CT.glob(f"t*/{name}"))).volume
    return ct, segmenter()(ct).labels


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def kinds(vessels: Volume) -> np.ndarray:
    """The phantom's values for artery and vein, and 0 elsewhere."""
    table = np.zeros(256, np.uint8)
    for label in load_labels("vessels"):
        table[label.value] = {"artery": ARTERY, "vein": VEIN}.get(label.properties["kind"], 0)
    return table[vessels.array]


def agreement(first: np.ndarray, second: np.ndarray) -> str:
    """Over the voxels that both label."""
    return f"{(first == second)[(first > 0) & (second > 0)].mean():.0%}"


def summary(name: str, anatomy: Anatomy) -> tuple[object, ...]:
    found = anatomy.findings
    named = [sum(getattr(one, kind) != NOT_DETERMINED for one in found.segments) for kind in ("artery", "vein")]
    assigned = 1 - found.vessel_ml["undetermined"] / sum(found.vessel_ml.values())
    seen = ", ".join(f"{fissure.seen_percent:.0f}%" for fissure in found.fissures)
    counts = found.airway_branches, len(found.segmental_bronchi), len(found.segments)
    return name, *counts, *named, f"{assigned:.0%}", seen


def consensus_nodules(name: str, ct: Volume) -> Iterator[np.ndarray]:
    """Each nodule as the voxels that two or more radiologists put on or inside their outline."""
    votes = np.zeros(ct.array.shape, np.uint8)
    outlines = ElementTree.parse(CT / "references" / f"{name}_nodules.xml").iterfind(".//{*}unblindedReadNodule/{*}roi")
    for outline in outlines:
        edge = [[int(point.findtext(f"{{*}}{axis}Coord")) for axis in "xy"] for point in outline.iterfind("{*}edgeMap")]
        if len(edge) > 2 and outline.findtext("{*}inclusion") == "TRUE":
            index = round(ct.geometry.to_index([0, 0, float(outline.findtext("{*}imageZposition"))])[0])
            votes[index] += cv2.fillPoly(np.zeros_like(votes[0]), [np.array(edge, np.int32)], 1)
    pieces, count = cc3d.connected_components(votes > 0, return_N=True)
    return filter(np.any, ((pieces == piece) & (votes >= 2) for piece in range(1, count + 1)))


def scans() -> None:
    phantom = make_phantom()
    results = {name: ChestAnalysis()(*scan(name)) for name in dict.fromkeys(THIN + LIDC)}
    results["phantom"] = ChestAnalysis()(phantom.ct, phantom.lungs)
    header = ("Scan", "Branches", "Segmental bronchi", "Segments", "with artery", "with vein", "Vessels assigned")
    print_table((*header, "Fissures seen"), [summary(*item) for item in results.items()])

    rows = []
    references = {LIDC[0]: read_volume(CT / "references" / f"{LIDC[0]}_lobes.nii.gz"), "phantom": phantom.lobes}
    for name, reference in references.items():
        lobes = results[name].lobes.source
        truth = resample(reference, lobes.geometry).array
        scores = [dice(lobes.array == lobe, truth == lobe) for lobe in range(1, 6)]
        rows.append((name, *scores, float(np.mean(scores))))
    print_table(("Lobe Dice", "RUL", "RML", "RLL", "LUL", "LLL", "Mean"), rows)
    found, truth = kinds(results["phantom"].vessels.source), phantom.vessels.array
    print(f"Phantom, assigned voxels that are the right kind: {agreement(found, truth)} of those in a true vessel,")
    print(f"{(found == truth)[found > 0].mean():.0%} of all.\n")

    rows = []
    for name in LIDC:
        ct, lungs = scan(name)
        for truth in consensus_nodules(name, ct):
            outlined = np.zeros(truth.shape, np.uint8)
            outline_nodules(ct, lungs, [tuple(points_of(truth, ct.geometry).mean(axis=0))], outlined)
            volumes = [np.count_nonzero(mask) * ct.geometry.voxel_ml for mask in (truth, outlined)]
            rows.append((name, *volumes, dice(truth, outlined > 0)))
    mean = float(np.mean([row[-1] for row in rows]))
    print_table(("Nodule in", "Consensus, ml", "Hilum, ml", "Dice"), [*rows, ("Mean", "", "", mean)])


def textures() -> None:
    rated = dict(zip("12345", ("ground glass", "ground glass", "part-solid", "solid", "solid"), strict=True))
    found = defaultdict(list)
    for cube in csv.DictReader((CT / "nodules" / "cubes.csv").read_text().splitlines()):
        ct, drawn = (
            read_volume(CT / "nodules" / cube["split"] / f"{cube['name']}{end}.nii.gz") for end in ("", "_nodule")
        )
        mask, outlined = drawn.array > 0, np.zeros(ct.array.shape, np.uint8)
        lung = ct.with_array(((smooth(ct.array.astype(np.float32), 1) < -400) | mask).astype(np.uint8))
        outline_nodules(ct, lung, [tuple(points_of(mask, ct.geometry).mean(axis=0))], outlined)
        for source, own in (("the reader", mask), ("a point", outlined > 0)):
            texture = find_texture(ct, ct.with_array(own))[0] if own.any() else None
            found[cube["split"], source].append((rated[cube["texture"]], texture))
    names = dict.fromkeys(rated.values())
    rows = [
        (
            *key,
            *(f"{pairs.count((name, name))} of {sum(read == name for read, _ in pairs)}" for name in names),
            sum(own is None for _, own in pairs),
        )
        for key, pairs in found.items()
    ]
    print_table(("Cubes", "Outline from", *names, "Not outlined"), rows)


def named_airways(labels: Volume, value: int) -> NamedTree:
    """Names the airways of a label map, without the help of its lungs."""
    lumen = labels.canonical().with_array(labels.canonical().array == value)
    lumen = lumen.crop(bounding_box(lumen.array, 4))
    grid = lumen.geometry.respaced(min(1.0, lumen.geometry.spacing.max()))
    graph = VoxelGraph.of(cc3d.largest_k(resize_field(lumen.array.astype(np.float32), grid.shape) > 0.3, 1), grid)
    tree = Skeleton.trace(graph, np.flatnonzero(graph.points[:, 2] > graph.points[:, 2].max() - 0.1)).without_spurs(2)
    return NamedTree(tree, name_bronchi(tree, np.zeros(len(tree.points), int)), load_labels("airways"))


def shapes() -> None:
    rows = []
    for path in sorted((CT / "shapes" / "trees").iterdir()):
        found = named_airways(read_volume(path), 4)
        seen = [load_labels("segments")[value].properties["bronchus"] for value in found.points_by("segment")]
        unseen = [one.name for one in load_labels("airways") if "segment" in one.properties and one.name not in seen]
        rows.append((path.name.split(".")[0], len(seen), ", ".join(unseen)))
    print_table(("Tree", "Segmental bronchi", "Not named"), rows)

    outcomes = []
    for path in sorted((CT / "shapes" / "lobes").iterdir()):
        labels = read_volume(path)
        airways = named_airways(labels, 6)
        near = labels.crop(bounding_box(labels.array == 6, 4))
        in_lobes = (near.array > 0) & (near.array < 6)
        tree = airways.skeleton
        tips = np.flatnonzero(tree.onward == np.arange(len(tree.points)))
        lobe_points = KDTree(points_of(in_lobes, near.geometry), balanced_tree=False, compact_nodes=False)
        distances, nearest = lobe_points.query(tree.points[tips], k=30)
        reached = distances[:, 0] < tree.radii[tips] + 2
        for lobe in load_labels("lobes"):
            ends = near.array[in_lobes][nearest[reached & (airways.served("lobe")[tips] == lobe.value)]]
            if ends.size:
                length_mm = tree.steps[airways.served("lobe") == lobe.value].sum()
                outcomes.append((length_mm >= 20, np.bincount(ends.ravel()).argmax() == lobe.value))
    long, own = np.array(outcomes).T
    rows = [(name, kept.sum(), own[kept].sum()) for name, kept in (("20 mm or more", long), ("Shorter", ~long))]
    print_table(("Lobar bronchi that touch a lobe", "Count", "End in their own"), rows)


if __name__ == "__main__":
    {"scans": scans, "textures": textures, "shapes": shapes}[sys.argv[1] if sys.argv[1:] else "scans"]()
