"""What a few labelled frames teach: the score against their number, within a fixed time.

    python benchmarks/few_labels.py instruments --frames 5 10 20
    python benchmarks/few_labels.py larynx --frames 20 80 336 --unlabelled

For `instruments`, each operation's even frames may train, and its odd ones score. A public set is scored on its test
split. With `--unlabelled`, the teacher also gets the frames that may train but were not chosen. Without that option,
this also runs when copied into release 0.2.0.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from timing import DATA, print_table

from hilum import api
from hilum.formats.annotations.dataset import open_dataset

SCORES = {"instruments": ("overlay", "IoU tool"), "larynx": ("overlay", "IoU tube"), "polyps": ("track", "Dice")}
SCORES |= {"cholecystectomy": ("guide", "mean IoU"), "ultrasound": ("puncture", "mAP50")}

Example = tuple[str, Path, np.ndarray]
"""A frame's video, its picture and its mask."""
Trial = tuple[list[Example], list[Example]]


def trials(name: str, operations: list[str], validate: bool) -> tuple[dict[str, int], list[Trial]]:
    """The labels, and for each trial the frames that may train and those that score."""
    folder = DATA / "video" / name
    if name != "instruments":
        data = open_dataset(folder)
        splits = map(data.split, ("train", "validation") if validate else ("development", "test"))
        pool, test = ([(f.video, f.image_path, data.annotation(f).mask) for f in frames] for frames in splits)
        return data.labels, [(pool, test)]
    found = []
    for operation in operations:
        pictures = sorted((folder / "images" / operation).iterdir())
        masks = (cv2.imread(str(folder / "masks" / operation / f"{path.stem}.png"), 0) > 0 for path in pictures)
        examples = [(operation, path, mask.astype(np.uint8)) for path, mask in zip(pictures, masks, strict=True)]
        found.append((examples[::2], examples[1::2]))
    return {"tool": 1}, found


def write(folder: Path, examples: list[Example], labels: dict[str, int], as_one_video: bool = False) -> Path:
    """Of several videos, training would hold some out."""
    for place, (video, picture, mask) in enumerate(examples):
        name = f"labelled/{place:04d}" if as_one_video else f"{video or 'stills'}/{picture.stem}"
        for kind in ("images", "masks"):
            (folder / kind / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "images" / f"{name}{picture.suffix}").write_bytes(picture.read_bytes())
        cv2.imwrite(str(folder / "masks" / f"{name}.png"), mask)
    (folder / "labels.json").write_text(json.dumps(labels))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SCORES)
    parser.add_argument("--frames", type=int, nargs="+", default=[20])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--operations", nargs="+", default=["op1", "op2", "op3"])
    parser.add_argument("--unlabelled", action="store_true")
    parser.add_argument("--validate", action="store_true", help="Score on the validation split, to compare methods.")
    parser.add_argument("--options", type=json.loads, default={}, help="Further config keys, as JSON.")
    given = parser.parse_args()
    labels, splits = trials(given.set, given.operations, given.validate)
    (bundle, metric), rows = SCORES[given.set], []
    for count in given.frames:
        scores = []
        for pool, test in splits:
            chosen = set(np.linspace(0, len(pool) - 1, count).round().astype(int).tolist())
            rest = [example for place, example in enumerate(pool) if place not in chosen]
            with TemporaryDirectory() as name:
                work, options = Path(name), given.options | {"minutes": given.minutes}
                if given.unlabelled and rest:
                    options["unlabelled"] = write(work / "rest", rest, labels) / "images"
                labelled = write(work / "labelled", [pool[place] for place in sorted(chosen)], labels, count <= 40)
                weights = api.train(bundle, labelled, work / "run", **options)
                report = api.evaluate(bundle, write(work / "test", test, labels), work / "scores", weights=weights)
            scores.append(report["metrics"][metric])
            print(f"{given.set}, {count} frames: {scores[-1]:.3f}", flush=True)
        rows.append([str(count), f"{fmean(scores):.3f}", ", ".join(f"{score:.3f}" for score in scores)])
    print_table(["Labelled frames", metric, "Each trial"], rows)


if __name__ == "__main__":
    main()
