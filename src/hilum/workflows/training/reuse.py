"""Training on a frozen encoder by a CPU: most steps repeat a batch whose tokens are already known."""

import random
from collections import deque
from collections.abc import Callable

from torch import nn

from hilum.evaluators.validator import Batch
from hilum.networks.dinov2_head import DinoV2Head

_MOST_PIXELS = 30_000_000
"""Of the pictures that are kept: 200 of 448 x 336, which take 0.8 GB with their tokens."""
_FIRST_BATCHES, _REPEATS = 10, 15


class ReusedBatches:
    """Stands in for `augment`. Only one batch in several is new, and the others are drawn from the latest ones."""

    def __init__(self, augment: Callable[[Batch], Batch], head: DinoV2Head) -> None:
        self.augment, self.head = augment, head
        self._batches: deque[Batch] = deque()
        self._steps = 0

    def __call__(self, batch: Batch) -> Batch:
        self._steps += 1
        if self._steps > _FIRST_BATCHES and self._steps % _REPEATS:
            return random.choice(self._batches)
        self._batches.append(batch := self.augment(batch))
        pictures = batch["image"].flatten(0, -4)
        room = max(_MOST_PIXELS // pictures[0, 0].numel(), len(pictures))
        self.head.remembers = 2 * room  # Validation frames need some too.
        if len(self._batches) * len(pictures) > room:
            self._batches.popleft()
        return batch


def reusing_batches(augment: Callable[[Batch], Batch] | None, network: nn.Module) -> Callable[[Batch], Batch] | None:
    """`augment` itself, unless the network has a frozen encoder and lies on the CPU."""
    head = next((module for module in network.modules() if type(module) is DinoV2Head), None)
    return ReusedBatches(augment, head) if augment and head and head.shared.positions.is_cpu else augment
