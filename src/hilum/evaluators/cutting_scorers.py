"""Validation scores for the two training stages of cutting guidance."""

from typing import Any

from hilum.evaluators.frame_metrics import OverlapScorer
from hilum.inferers.channel_inferer import Channels
from hilum.networks.layers import resize


class ClassMapScorer(OverlapScorer):
    """IoU of the dense class map."""

    def update(self, prediction: Channels, batch: dict[str, Any]) -> None:  # type: ignore[override]
        super().update(resize(prediction.maps[:, :-1], batch["label"].shape[2:]), batch)


class BandScorer:
    """Soft Dice between the curve evidence and the band round the reference curves."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.overlap = self.total = 0.0

    def update(self, prediction: Channels, batch: dict[str, Any]) -> None:
        band = batch["lines"].float()
        evidence = resize(prediction.maps[:, -1:], band.shape[2:])
        self.overlap += float((evidence * band).sum())
        self.total += float((evidence**2 + band).sum())

    def compute(self) -> dict[str, float]:
        return {"band Dice": 2 * self.overlap / max(self.total, 1.0)}
