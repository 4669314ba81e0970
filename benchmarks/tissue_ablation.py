"""Trains the tissue tracking network with and without each module, under one budget, and scores every variant.

    python benchmarks/tissue_ablation.py OUT [--steps 551] [--variants NAME ...]    # minutes on a GPU, hours on a CPU
    python benchmarks/tissue_ablation.py OUT --weights monai_bundles/tissue_tracking/models/model.pt    # only scores

Scores come from the real frames of held-out sequences, and from clips simulated from those frames: each still gives one
clip of the whole view and one of a target-free crop, with a panning, shaking camera and some frames blinded. The
table has a row for every result in OUT, so variants may be run at different times.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from timing import DATA, print_table

from hilum.core.frame import Frame
from hilum.evaluators.tracking import Matches
from hilum.formats.annotations.raster import rasterise_mask
from hilum.guidance.tracking.targets import TargetFinder
from hilum.transforms.augmentation.effects import blind_some
from hilum.transforms.augmentation.frames import FrameAugment
from hilum.transforms.datasets.clips import crop_target_free
from hilum.transforms.datasets.frames import FrameBatches, FrameDataset
from hilum.workflows.launch import load_job

POLYPS = DATA / "video" / "polyps"
VARIANTS: dict[str, dict[str, Any]] = {
    "all": {},
    "no-temporal": {"temporal": False},
    "no-region-aware": {"regions": 0},
    "no-uhrnet": {"uhrnet": False},
}
CLIP_FRAMES = 8
BLINDED_SHARE = 0.3
CAMERA = FrameAugment(zoom=(1.0, 1.2), stretch=1.0, rotate_degrees=10, shift=0.03, flip_x=0, motion=0.005, drift=0.015)
FALSE_ALARM_RATES = (0.05, 0.02)


class Sighting(NamedTuple):
    """What a network made of one simulated frame. A score is 0 where there is no such region."""

    has_target: bool
    is_blinded: bool
    best_score: float
    best_matching_score: float


def simulated_clips(stills: FrameDataset, device: torch.device) -> Iterator[tuple[torch.Tensor, ...]]:
    """Batches of clips, labels and which frames are blinded; the same for every network on one kind of device."""
    torch.manual_seed(0)
    for batch in FrameBatches(stills, 4, device):
        whole = batch["image"][:, None] / 255, batch["label"][:, None]
        for image, label in (whole, crop_target_free(*whole)):
            clips, labels = (part.expand(-1, CLIP_FRAMES, -1, -1, -1) for part in (image, label))
            filmed = CAMERA.move_camera({"image": clips, "label": labels})
            frames = filmed["image"].flatten(0, 1)
            blinded = blind_some(frames, BLINDED_SHARE)
            yield frames.unflatten(0, clips.shape[:2]), filmed["label"].flatten(0, 2), blinded


def sight(probabilities: np.ndarray, label: np.ndarray, is_blinded: bool, finder: TargetFinder) -> Sighting:
    mask = finder(Frame.from_image(np.zeros((*label.shape, 3), np.uint8)), probabilities).mask
    matches = Matches.between(mask, rasterise_mask(label, {0: 0, 1: 1}))
    scores = np.array(ndimage.mean(probabilities[1], matches.regions, np.arange(len(matches.hits)) + 1))
    return Sighting(bool(label.any()), is_blinded, scores.max(initial=0), scores[matches.hits].max(initial=0))


def frame_loss(sightings: list[Sighting], min_score: float) -> dict[str, float]:
    """Frames without a match at IoU 0.5, at the lowest thresholds that keep to each rate, and at `min_score`."""
    has_target, is_blinded, best, best_matching = map(np.array, zip(*sightings, strict=True))
    figures = {}
    for rate in FALSE_ALARM_RATES:
        is_lost = best_matching <= np.quantile(best[~has_target], 1 - rate, method="higher")
        figures[f"lost at {rate:.0%} false alarms"] = is_lost[has_target].mean()
        if rate == FALSE_ALARM_RATES[0]:
            figures["of clear frames"] = is_lost[has_target & ~is_blinded].mean()
            figures["of blinded frames"] = is_lost[has_target & is_blinded].mean()
    figures["lost at min_score"] = (best_matching[has_target] < min_score).mean()
    figures["false alarms at min_score"] = (best[~has_target] >= min_score).mean()
    return figures


def score(weights: Path, folder: Path, split: str, causal: bool = False) -> dict[str, float]:
    options = {"dataset_dir": POLYPS, "output_dir": folder, "weights": weights, "split": split, "causal": causal}
    evaluation = load_job("tissue_tracking", "evaluate", options)
    real = evaluation.run().metrics
    model, finder = evaluation.task.model.model, replace(evaluation.task.finder, min_score=0)
    stills = FrameDataset(evaluation.data, split, evaluation.card.settings["size"])
    sightings = []
    for clips, labels, blinded in simulated_clips(stills, model.compute.device):
        with model.compute.inference():
            logits = model.inferer(clips.transpose(1, 2), model.network).transpose(1, 2).flatten(0, 1)
        frames = zip(logits.softmax(1).cpu().numpy(), labels.cpu().numpy(), blinded.tolist(), strict=True)
        sightings += [sight(*frame, finder) for frame in frames]
    return {name: real[name] for name in ("precision", "recall", "Dice")} | frame_loss(
        sightings, evaluation.task.finder.min_score
    )


def train(variant: str, folder: Path, steps: int, encoder_dir: Path | None) -> Path:
    """The last weights of a run on the training and validation sequences together."""
    budget = {"epochs": 1, "steps_per_epoch": steps, "split": "development", "encoder_dir": encoder_dir}
    load_job(
        "tissue_tracking", "train", {"dataset_dir": POLYPS, "output_dir": folder} | budget | VARIANTS[variant]
    ).run()
    return folder / "model.pt"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--steps", type=int, default=551)
    parser.add_argument("--weights", type=Path, help="score these in place of training")
    parser.add_argument("--causal", action="store_true")
    parser.add_argument("--split", default="test", help="what to score on")
    parser.add_argument("--encoder-dir", type=Path)
    options = parser.parse_args()
    for variant in ["given"] if options.weights else options.variants:
        folder = options.output / (f"{variant}-causal" if options.causal else variant)
        weights = options.weights or train(variant, options.output / variant, options.steps, options.encoder_dir)
        scores = score(weights, folder / "evaluation", options.split, options.causal)
        (folder / "scores.json").write_text(json.dumps(scores))
    results = {path.parent.name: json.loads(path.read_text()) for path in sorted(options.output.glob("*/scores.json"))}
    print_table(["Variant", *scores], [[name, *row.values()] for name, row in results.items()])


if __name__ == "__main__":
    main()
