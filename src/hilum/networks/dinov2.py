"""DINOv2-small, the general-purpose encoder that all video bundles share."""

from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.networks.low_rank import LowRankLinear

PUBLISHED = "vit_small_patch14_dinov2.lvd142m"
SHARED_FILE = Path(__file__).with_name("dinov2_small.pt")
"""Users' scene checks and weights rest on its values, so they must never change."""
PATCH, WIDTH, BLOCKS = 14, 384, 12
_HEADS, _GRID = 6, 37


class DinoV2(nn.Module):
    """Holds the published weights, but leaves them out of its state dict, so that they are stored only once.

    It is built from torch's own layers, because timm is slow to import. Its layer scales are folded into the kernels.
    """

    def __init__(self) -> None:
        super().__init__()
        with torch.device("meta"):
            self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
            self.class_token: Tensor = nn.Parameter(torch.empty(1, 1, WIDTH))
            self.positions: Tensor = nn.Parameter(torch.empty(1, WIDTH, _GRID, _GRID))
            self.blocks = nn.ModuleList(_Block() for _ in range(BLOCKS))
            self.norm = nn.LayerNorm(WIDTH, 1e-6)
        for name, empty in list(self.named_parameters()):
            path, _, kind = name.rpartition(".")
            delattr(layer := self.get_submodule(path), kind)
            layer.register_buffer(kind, _shared_tensors()[name].view(empty.shape), persistent=False)

    def adapt(self, rank: int, first_block: int) -> None:
        """Lets the kernels learn, from that block on."""
        for block in self.blocks[first_block:]:
            for name, layer in list(block.named_modules()):
                if isinstance(layer, nn.Linear):
                    block.set_submodule(name, LowRankLinear(layer.weight, layer.bias, rank))

    def merge(self, dtype: torch.dtype) -> None:
        """For inference: makes every kernel a plain one, of that precision."""
        for name, layer in list(self.named_modules()):
            if isinstance(layer, nn.Linear | LowRankLinear):
                self.set_submodule(name, (layer.merged() if isinstance(layer, LowRankLinear) else layer).to(dtype))

    def forward(self, images: Tensor, depths: list[int]) -> list[Tensor]:
        """B x 3 x H x W pictures from 0 to 1, to the class token and then the patches' tokens after some blocks."""
        statistics = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=images.device)
        mean, deviation = statistics.view(2, 3, 1, 1).unbind()
        maps = self.patches(((images - mean) / deviation).to(self.positions.dtype))
        down, across = _resampling(self.positions, maps.shape[2]), _resampling(self.positions, maps.shape[3])
        positions = down @ self.positions.float() @ across.transpose(0, 1)
        tokens = (maps + positions.to(maps.dtype)).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(maps.shape[0], -1, -1), tokens], 1)
        found: list[Tensor] = []
        for place, block in enumerate(self.blocks):
            if place < max(depths):
                tokens = block(tokens)
            if place + 1 in depths:
                found.append(self.norm(tokens).float())
        return found


def _resampling(grid: Tensor, count: int) -> Tensor:
    """The matrix of an antialiased bicubic resize of one side of a square `grid`. torch's own has no ONNX form."""
    old, new = torch.arange(grid.shape[-1], device=grid.device) + 0.5, torch.arange(count, device=grid.device) + 0.5
    step = torch.ones(1, device=grid.device) * grid.shape[-1] / count
    far = ((step * new[:, None] - old).abs() / step.clamp(min=1)).clamp(max=2)
    weights = torch.where(far < 1, (1.5 * far - 2.5) * far**2 + 1, (1 - far) * (far - 2) ** 2 / 2)
    return weights / weights.sum(1, keepdim=True)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.self_attn = nn.LayerNorm(WIDTH, 1e-6), _SelfAttention()
        self.norm2 = nn.LayerNorm(WIDTH, 1e-6)
        self.linear1, self.linear2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.self_attn(self.norm1(tokens))
        return tokens + self.linear2(F.gelu(self.linear1(self.norm2(tokens))))


class _SelfAttention(nn.Module):
    """Written out, since on a CPU in bfloat16 torch's fused kernel takes three times as long."""

    def __init__(self) -> None:
        super().__init__()
        self.in_proj, self.out_proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.heads, self.scale = _HEADS, (WIDTH // _HEADS) ** -0.5

    def forward(self, tokens: Tensor) -> Tensor:
        joined = self.in_proj(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = joined.contiguous().unbind()
        keys = keys - keys.mean(2, keepdim=True)  # The softmax stays the same, and smaller scores round better.
        shares = ((self.scale * queries) @ keys.transpose(2, 3)).softmax(3)
        return self.out_proj((shares @ values).transpose(1, 2).flatten(2))


@cache
@torch.inference_mode(False)
def _shared_tensors() -> dict[str, Tensor]:
    """They ship in 8 bits, with a step for each group of values."""
    stored = torch.load(SHARED_FILE, weights_only=True)
    return {
        name.replace("in_proj_", "in_proj."): values * stored["steps"].get(name, torch.ones(1)).float()
        for name, values in stored["values"].items()
    }


def from_published(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of timm's model, under the shared file's names."""
    own = {
        "class_token": state["cls_token"] + state["pos_embed"][:, :1],
        "positions": state["pos_embed"][:, 1:].mT.unflatten(2, (_GRID, _GRID)),
    }
    names = {"patches.": "patch_embed.proj.", "norm.": "norm."}
    own |= {new + kind: state[old + kind] for new, old in names.items() for kind in ("weight", "bias")}
    names = {"norm1.": "norm1.", "norm2.": "norm2.", "self_attn.in_proj_": "attn.qkv.", "linear1.": "mlp.fc1."}
    for block in (f"blocks.{place}." for place in range(BLOCKS)):
        own |= {
            block + new + kind: state[block + old + kind] for new, old in names.items() for kind in ("weight", "bias")
        }
        for new, old, scale in (("self_attn.out_proj", "attn.proj", "ls1"), ("linear2", "mlp.fc2", "ls2")):
            gamma = state[f"{block}{scale}.gamma"]
            own[f"{block}{new}.weight"] = gamma[:, None] * state[f"{block}{old}.weight"]
            own[f"{block}{new}.bias"] = gamma * state[f"{block}{old}.bias"]
    return own
