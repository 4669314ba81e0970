"""`hilum train lung`: the lungs, and then whatever else the data labels."""

from pathlib import Path
from typing import Any

from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.console import say
from hilum.workflows.training.ct.anatomy_data import NoAnatomyLabelsError
from hilum.workflows.training.ct.lung_data import SUFFIX
from hilum.workflows.training.record import TrainingRecord
from hilum.workflows.training.trainer import Trainer


class LungTrainer(Trainer):
    """A `Trainer` that goes on to run the bundle's train_anatomy.json into `output_dir`/anatomy.

    Args:
        anatomy: Keys for that config, `bundle_root` and `dataset_dir` among them. None trains the lungs alone.
    """

    def __init__(self, *, anatomy: dict[str, Any] | None = None, **trainer: Any) -> None:
        super().__init__(**trainer)
        self.anatomy = anatomy

    def run(self) -> TrainingRecord:
        record = super().run()
        if not self.anatomy or self.rank or any(Path(self.anatomy["dataset_dir"]).glob(f"*{SUFFIX}")):
            return record
        if self.world_size > 1:
            say("Only the lungs were learnt: for the anatomy, run one process with --anatomy.")
            return record
        keys = self.anatomy | {"output_dir": self.output_dir / "anatomy"}
        try:
            load_recipe(keys.pop("bundle_root"), "train_anatomy", keys).run()
        except NoAnatomyLabelsError:
            say("Only the lungs were learnt: no scan has labels of airways, vessels, fissures or opacities.")
        return record
