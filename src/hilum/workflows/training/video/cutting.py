"""The paper's training stages: the detection head first, then the curve head on fixed features."""

import os
import shutil
from collections.abc import Callable

from hilum.formats.atomic import atomic_file
from hilum.transforms.datasets.cutting import CurveSource
from hilum.workflows.bundle.recipe import Recipe
from hilum.workflows.console import say
from hilum.workflows.training.record import TrainingRecord
from hilum.workflows.training.trainer import Trainer


class CuttingTraining:
    """Runs both stages, each of which resumes, and leaves the result in the first one's `output_dir`/model.pt.

    Args:
        detection: The first stage's trainer.
        curve: Builds the second stage's trainer, given `weights`, `output_dir` and `settings`.
        curve_source: Where the curve labels come from; with none, there is no second stage.
    """

    recipe: Recipe | None = None
    spent_elsewhere_s = 0.0

    def __init__(self, detection: Trainer, curve: Callable[..., Trainer], curve_source: str) -> None:
        self.detection = detection
        self.curve = curve
        self.curve_source = curve_source

    def run(self) -> TrainingRecord:
        if self.curve_source != CurveSource.NONE and not self.detection.settings["trained_roles"]["protected"]:
            say("No class is protected, so these weights will draw a curve only with --protect.")
        say("Stage 1: the detection head.")
        self.detection.recipe, self.detection.spent_elsewhere_s = self.recipe, self.spent_elsewhere_s
        record = self.detection.run()
        if self.curve_source == CurveSource.NONE:
            say("No frame has a cutting curve, so these weights will outline tissue and draw no curve.")
            return record
        if self.detection.rank:
            return record
        os.environ.pop("WORLD_SIZE", None)  # under torchrun, the first process trains the small curve head alone

        say("Stage 2: the curve head, on fixed features.")
        network, weights = self.detection.network, self.detection.output_dir / "model.pt"
        network.requires_grad_(False).thorax.requires_grad_(True)
        # A longer first stage changes the features, so the second must then start again, not resume.
        folder = weights.parent / f"curve-after-epoch-{record.epochs_done:g}"
        settings = self.detection.settings | {"curve_source": self.curve_source}
        curve = self.curve(weights=weights, output_dir=folder, settings=settings)
        curve.recipe = self.recipe
        record = curve.run()
        with atomic_file(weights) as draft:
            shutil.copyfile(folder / "model.pt", draft)
        say(f"Both stages done -> {weights}")
        return record
