"""Check Armlet against unmodified PyTorch, on a float and a quantized MobileNet-like network.

Each is converted to NNAPI, and must give PyTorch's eager results in three ways: run by PyTorch
through the drop-in libneuralnetworks.so, and compiled from its saved .pt and .ptl files.
Run this with a Python that has both armlet and torch==2.13.0, on which Armlet does not depend.
"""

# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.backends._nnapi.prepare import convert_model_to_nnapi

import armlet

_SIDE = 64
_BLOCKS = ((16, 1, 1), (24, 4, 2), (24, 4, 1), (32, 4, 2), (32, 4, 1), (64, 4, 2))
"""Channels, expansion and stride."""

_FLOAT_LIMIT = 1e-5
"""Relative to the largest result."""
_STEP_LIMIT = 3
"""What Android's own tests allow a quantized MobileNet."""


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    nn.init.kaiming_normal_(layer.weight)
    return layer


class Block(nn.Module):
    """MobileNetV2's inverted residual, with batch normalisation taken as folded."""

    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.layers = nn.Sequential(
            convolution(inputs, wide, 1),
            nn.ReLU(),
            convolution(wide, wide, 3, stride, wide),
            nn.ReLU6(),
            convolution(wide, outputs, 1),
        )
        self.sum = nn.quantized.FloatFunctional() if (stride, inputs) == (1, outputs) else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.sum.add(x, self.layers(x)) if self.sum else self.layers(x)


def float_network() -> nn.Module:
    layers, channels = [convolution(3, 16, 3, 2), nn.ReLU()], 16
    for outputs, expansion, stride in _BLOCKS:
        layers.append(Block(channels, outputs, expansion, stride))
        channels = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 100)
    return nn.Sequential(*layers, *head).eval()


def quantized_network(images: torch.Tensor) -> tuple[nn.Module, nn.Module]:
    """What quantizes an image, and the network that takes the result."""
    torch.backends.quantized.engine = "qnnpack"  # Its weights have one scale, as NNAPI's must.
    network = nn.Sequential(quantization.QuantStub(), float_network()).eval()
    quantization.fuse_modules(network[1], ["0", "1"], inplace=True)
    for block in (x for x in network[1] if isinstance(x, Block)):
        # The converter refuses a quantized ReLU6, and QNNPACK's scrambles a channels-last tensor.
        block.layers[3] = nn.ReLU().eval()
        quantization.fuse_modules(block.layers, [["0", "1"], ["2", "3"]], inplace=True)
    network.qconfig = quantization.QConfig(
        quantization.MinMaxObserver, quantization.default_weight_observer
    )
    quantization.prepare(network, inplace=True)(images)
    quantize, core = quantization.convert(network)
    return quantize, core


def random_images() -> torch.Tensor:
    """Each is a corner of the colour cube, since pure noise looks all alike after pooling."""
    colours = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
    return colours[:, :, None, None] + torch.randn(len(colours), 3, _SIDE, _SIDE) / 2


def cases() -> Iterator[tuple[str, nn.Module, torch.Tensor, bool]]:
    """A name, a network, its images, and whether it is converted as channels-last."""
    images = random_images()
    yield "float_nchw", float_network(), images, False
    yield "float_nhwc", float_network(), images, True
    quantize, core = quantized_network(random_images())
    yield "quantized_nhwc", core, quantize(images), True


def stored(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.int_repr() if tensor.is_quantized else tensor).contiguous().numpy()


def routes(
    network: nn.Module, images: list[torch.Tensor], channels_last: bool, stem: Path
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each way to run the converted network, and its results."""
    example = images[0].clone()
    example.nnapi_nhwc = channels_last
    converted = convert_model_to_nnapi(torch.jit.trace(network, example), example)
    torch.jit.save(converted, f"{stem}.pt")
    converted._save_for_lite_interpreter(f"{stem}.ptl")
    for suffix in (".pt", ".ptl"):
        with armlet.compile(stem.with_suffix(suffix), output=stem).open() as session:
            yield suffix, [session.run(stored(image))[0] for image in images]
    yield "drop-in", [stored(converted(image)) for image in images]


def check(folder: Path) -> bool:
    torch.manual_seed(0)
    print(f"torch {torch.__version__}. Distances are from its eager results.")
    print(f"{'network':16}{'route':9}{'distance':>10}{'limit':>10}")
    passed = True
    for name, network, batch, channels_last in cases():
        images = list(batch.split(1))
        expected = np.stack([stored(network(image)) for image in images])
        wide = expected.astype(np.float64)
        limit = _STEP_LIMIT if batch.is_quantized else _FLOAT_LIMIT * np.abs(wide).max()
        contrast = min(np.abs(a - b).max() for k, a in enumerate(wide) for b in wide[:k])
        if not contrast > 2 * limit:  # One answer could then pass for both.
            sys.exit(f"{name} gives two images results that are only {contrast:.2g} apart")
        for route, results in routes(network, images, channels_last, folder / name):
            actual = np.stack(results)
            fits = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            distance = np.abs(actual - wide).max() if fits else np.inf
            passed &= bool(distance <= limit)
            verdict = "ok" if distance <= limit else "FAILED"
            print(f"{name:16}{route:9}{distance:10.2g}{limit:10.2g}  {verdict}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--within", type=Path, help=argparse.SUPPRESS)
    if folder := parser.parse_args().within:
        warnings.filterwarnings("ignore", message="(?s).*deprecated")
        with torch.no_grad():
            return 0 if check(folder) else 1

    # The loader reads its search path as a process starts, so the check runs in a second one.
    with tempfile.TemporaryDirectory() as scratch:
        library = armlet.nnapi_library(output=Path(scratch, "library"))
        compiler = Path(scratch, "armlet")  # The one on the PATH may be another installation's.
        compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m armlet "$@"\n')
        compiler.chmod(0o700)
        search_path = filter(None, (str(library.parent), os.environ.get("LD_LIBRARY_PATH")))
        settings = {
            "LD_LIBRARY_PATH": os.pathsep.join(search_path),
            "ARMLET_NNAPI_CACHE": f"{scratch}/cache",
            "ARMLET_NNAPI_COMPILER": str(compiler),
        }
        command = [sys.executable, __file__, "--within", scratch]
        return subprocess.run(command, env=os.environ | settings).returncode


if __name__ == "__main__":
    sys.exit(main())
