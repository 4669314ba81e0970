"""From a network and a batch to a loss."""

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer, SimpleInferer
from torch import nn

from hilum.evaluators.validator import Batch, through

Objective = Callable[[Any, Batch], torch.Tensor | dict[str, torch.Tensor]]
"""From the network and a batch to the loss, or to named parts that are summed. `pred` is for handlers only."""


class SupervisedObjective:
    """`loss(inferer(batch["image"], network), batch["label"])`."""

    def __init__(self, loss: Callable[[Any, Any], torch.Tensor], inferer: Inferer | None = None) -> None:
        self.loss = loss
        self.inferer = inferer or SimpleInferer()

    def __call__(self, network: nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
        prediction = self.inferer(batch["image"], network).float()
        return {"loss": self.loss(prediction, batch["label"]), "pred": prediction.detach()}


class LossOfNetwork(nn.Module):
    """Makes the objective one forward call, which is what DistributedDataParallel watches."""

    def __init__(self, network: nn.Module, objective: Objective, inferer: Inferer | None) -> None:
        super().__init__()
        self.network, self.objective, self.inferer = network, objective, inferer

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        result = self.objective(through(self.inferer, self.network) if self.inferer else self.network, batch)
        parts = {"loss": result} if isinstance(result, torch.Tensor) else dict(result)
        output = {"pred": parts.pop("pred")} if "pred" in parts else {}
        output["loss"] = torch.stack([part.float() for part in parts.values()]).sum()
        if len(parts) > 1:
            output |= {f"loss_{name.removeprefix('loss_')}": part.detach() for name, part in parts.items()}
        return output
