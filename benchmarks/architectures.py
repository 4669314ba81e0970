"""The catheter paper's table: each architecture on each encoder, and the HSV baseline.

python benchmarks/architectures.py               iterations a second alone
python benchmarks/architectures.py --steps 300   also test IoU, after that many steps of train.json for each
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import torch
from timing import DATA, median_seconds, print_table

from hilum.evaluators.frames import OverlapScorer
from hilum.evaluators.validator import Validator
from hilum.formats.annotations.dataset import open_dataset
from hilum.networks.hsv_threshold import HsvThreshold
from hilum.networks.segmenters import ARCHITECTURES, ENCODERS, Segmenter
from hilum.runtime.compute import Compute
from hilum.runtime.weights import load_weights
from hilum.transforms.datasets.frames import FrameBatches, FrameDataset
from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.launch import load_job

LARYNX = DATA / "video" / "larynx"
SCORES = ("IoU tube", "IoU tool", "mean IoU with background")


def train(architecture: str, encoder: str, options: argparse.Namespace, compute: Compute) -> Segmenter:
    with tempfile.TemporaryDirectory() as folder:
        choice = {"architecture": architecture, "encoder": encoder, "encoder_dir": options.encoder_dir}
        budget = {"epochs": 1, "steps_per_epoch": options.steps, "split": "development", "learning_rate": 0.001}
        load_job("catheter_overlay", "train", {"dataset_dir": LARYNX, "output_dir": folder, **choice, **budget}).run()
        return load_weights(Segmenter(architecture, encoder), Path(folder) / "model.pt", compute)


def iterations_per_second(network: torch.nn.Module, size: list[int], compute: Compute) -> float:
    """One frame at a time, as far as its label map on the host."""
    frame = torch.rand(1, 3, size[1], size[0], device=compute.device)
    with compute.inference():
        return 1 / median_seconds(lambda: network(frame).max(1).indices.cpu(), repeats=9, warm_up=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=0, help="training steps for each network")
    parser.add_argument("--encoder-dir", help="a folder of pretrained encoders")
    options = parser.parse_args()
    compute = Compute()
    size = load_recipe("catheter_overlay", "train", {"dataset_dir": LARYNX, "output_dir": "."}).build("size")
    baseline, validator = HsvThreshold(), None
    if options.steps:
        data = open_dataset(LARYNX)
        fitted_on = FrameDataset(data, "development", size).tensors
        baseline.fit(fitted_on["image"], fitted_on["label"])
        test = FrameBatches(FrameDataset(data, "test", size), 8, compute.device, unit_range=True)
        scorer = OverlapScorer(data.labels)
        validator = Validator(baseline, test, scorer, compute)

    def row(names: tuple[str, str], network: torch.nn.Module) -> list[object]:
        network = compute.prepare(network).eval()
        millions = sum(parameter.numel() for parameter in network.parameters()) / 1e6
        scores = []
        if validator:
            validator.network = network
            validator.run()
            scores = [scorer.summary()[name] for name in SCORES]
        return [*names, millions, *scores, iterations_per_second(network, size, compute)]

    def rows():
        yield row(("HSV threshold", "none"), baseline)
        for names in product(ARCHITECTURES, ENCODERS):
            yield row(names, train(*names, options, compute) if options.steps else Segmenter(*names))

    print(f"{size[0]} x {size[1]}, {compute.device.type}, {compute.precision}, {torch.get_num_threads()} threads\n")
    print_table(["Architecture", "Encoder", "M parameters", *(SCORES if validator else ()), "Iterations/s"], rows())


if __name__ == "__main__":
    main()
