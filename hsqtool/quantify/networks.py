"""HS-QFNet (Hao et al.), and a compact network that learns from the same samples.

Both take ``(pixel, feature)`` from `features.Features.encode` and give the outputs that `features.decode` reads.
In training, one more input for each kind of tissue tells whether the user stated it; see `weights.for_tissue`.
"""

import torch
from torch import Tensor, nn

from hsqtool.quantify.features import OUTPUTS, SUMMARIES

_CHANNELS = 32


def _convolution(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv1d(before, after, 3, padding=1, bias=False), nn.BatchNorm1d(after), nn.ReLU())


def _branch() -> nn.Sequential:
    width = _CHANNELS // 2
    return nn.Sequential(_convolution(1, width), _convolution(width, width), nn.MaxPool1d(2, ceil_mode=True))


def _dense(before: int, *hidden: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for after in hidden:
        layers += [nn.Linear(before, after), nn.ReLU()]
        before = after
    last = nn.Linear(before, OUTPUTS)
    nn.init.zeros_(last.weight)  # training starts from the plain signal
    nn.init.zeros_(last.bias)
    return nn.Sequential(*layers, last)


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(_convolution(_CHANNELS, _CHANNELS), _convolution(_CHANNELS, _CHANNELS)[:2])

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.body(x))


class _Attention(nn.Module):
    """The convolutional block attention module (CBAM): over channels, then over bands."""

    def __init__(self) -> None:
        super().__init__()
        self.channel = nn.Sequential(nn.Linear(_CHANNELS, 8), nn.ReLU(), nn.Linear(8, _CHANNELS))
        self.spatial = nn.Conv1d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        x = x * torch.sigmoid(self.channel(x.mean(2)) + self.channel(x.amax(2)))[..., None]
        return x * torch.sigmoid(self.spatial(torch.stack([x.mean(1), x.amax(1)], 1)))


class HSQFNet(nn.Module):
    """Two convolutional branches, three residual blocks, CBAM and a three-layer head.

    The head also sees the features that are not spectra. Without `attention` or `reflectance` it is
    one of the paper's two ablations.
    """

    def __init__(self, bands: int, *, kinds: int = 0, attention: bool = True, reflectance: bool = True) -> None:
        super().__init__()
        self.bands = bands
        self.branches = nn.ModuleList([_branch() for _ in range(1 + reflectance)])
        self.fusion = nn.Identity() if reflectance else nn.Conv1d(_CHANNELS // 2, _CHANNELS, 1)
        self.trunk = nn.Sequential(_Residual(), _Residual(), _Residual(), _Attention() if attention else nn.Identity())
        self.head = _dense(_CHANNELS * ((bands + 1) // 2) + SUMMARIES + kinds, 64, 32)

    def forward(self, inputs: Tensor) -> Tensor:
        spectra = inputs[:, None, : 2 * self.bands].split(self.bands, 2)
        fused = self.fusion(torch.cat([branch(x) for branch, x in zip(self.branches, spectra, strict=False)], 1))
        return self.head(torch.cat([self.trunk(fused).flatten(1), inputs[:, 2 * self.bands :]], 1))


def compact_network(bands: int, *, kinds: int = 0) -> nn.Sequential:
    """Return the dense network that `numerics.network.run_dense` runs without torch. A larger one is no better."""
    return _dense(2 * bands + SUMMARIES + kinds, 48, 32)
