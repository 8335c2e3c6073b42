"""The built-in network in torch, for training and for CUDA. `decode` reads what it outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional

from skytally.detectors.builtin.model import METADATA_KEY, ModelInfo
from skytally.errors import ModelError

HEAD_CHANNELS = 10
"""Four centre logits, cos 2θ, sin 2θ, log length, log width; logits of `large` and legibility."""


@dataclass(frozen=True, slots=True)
class NetworkWidths:
    """The channels at each stride. The last stage, at stride 16, costs least per weight."""

    stride2: int
    stride4: int
    stride8: int
    stride16: int


SIZES = {"slim": NetworkWidths(32, 32, 64, 128), "wide": NetworkWidths(32, 48, 96, 128)}


class ConvBlock(nn.Module):
    """A convolution and batch norm, with a ReLU unless `linear`."""

    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, side: int = 3, linear: bool = False
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.linear = linear

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return x if self.linear else functional.relu(x, inplace=True)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = ConvBlock(channels, channels)
        self.second = ConvBlock(channels, channels, linear=True)
        nn.init.constant_(self.second.norm.weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x + self.second(self.first(x)), inplace=True)


def upsample(x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # autocast would go through float32
        return functional.interpolate(x, scale_factor=2.0)


def new_head(inputs: int, outputs: int = HEAD_CHANNELS) -> nn.Conv2d:
    """A head that starts by finding nothing, as most ground holds nothing."""
    head = nn.Conv2d(inputs, outputs, 1)
    nn.init.normal_(head.weight, std=0.01)
    bias = torch.tensor([-math.log(99)] * 4 + [0.0] * 4 + [-0.3, 2.0])
    head.bias = nn.Parameter(bias[:outputs].clone())
    return head


class BuiltinNetwork(nn.Module):
    """(N, 3, H, W) RGB from 0 to 1, sides in multiples of 16, to the head at stride 4."""

    def __init__(self, widths: NetworkWidths, outputs: int = HEAD_CHANNELS) -> None:
        super().__init__()
        at2, at4, at8, at16 = widths.stride2, widths.stride4, widths.stride8, widths.stride16
        self.widths = widths
        self.down4 = nn.Sequential(ConvBlock(3, at2, 2), ConvBlock(at2, at4, 2), ResidualBlock(at4))
        self.down8 = nn.Sequential(ConvBlock(at4, at8, 2), ResidualBlock(at8), ResidualBlock(at8))
        self.down16 = nn.Sequential(
            ConvBlock(at8, at16, 2), ResidualBlock(at16), ResidualBlock(at16)
        )
        self.lateral16 = ConvBlock(at16, at8, side=1)
        self.up8 = ConvBlock(at8, at4)
        self.up4 = ConvBlock(at4, at4)
        self.head = new_head(at4, outputs)

    def forward(self, x: Tensor) -> Tensor:
        at4 = self.down4(x)
        at8 = self.down8(at4)
        at8 = at8 + upsample(self.lateral16(self.down16(at8)))
        return self.head(self.up4(at4 + upsample(self.up8(at8))))


def load_network(path: str | Path) -> BuiltinNetwork:
    """Float weights, in evaluation mode. The widths are read from the tensors' shapes."""
    try:
        tensors = load_file(path)
        stages = ("down4.0", "down4.1", "down8.0", "down16.0")
        widths = NetworkWidths(*(len(tensors[f"{stage}.conv.weight"]) for stage in stages))
        network = BuiltinNetwork(widths, len(tensors["head.bias"]))
        network.load_state_dict(tensors)
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise ModelError(
            f"{path} does not hold weights of the built-in network. "
            "Give a .safetensors file that `skytally train` wrote."
        ) from error
    return network.eval()


def read_info(path: str | Path) -> ModelInfo:
    """What a weights file says about itself; the defaults, if it says nothing."""
    with safe_open(path, "pt") as weights:
        text = (weights.metadata() or {}).get(METADATA_KEY)
    return ModelInfo.from_json(text) if text else ModelInfo()


def save_network(network: nn.Module, info: ModelInfo, path: str | Path) -> None:
    """Write the weights as float16, which halves the file."""
    tensors = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    Path(path).write_bytes(save(tensors, metadata={METADATA_KEY: info.to_json()}))
