"""Turning a picture into the tensor that an input asks for."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from armlet.base.errors import InputError
from armlet.base.tensors import Port
from armlet.data.quantization import quantize

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / std, for pixels of 0 to 255: one value, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def to_range(cls, black: float, white: float) -> Normalization:
        std = 255 / (white - black)
        return cls((-black * std,), (std,))


DEFAULT_RANGE = (-1, 1)
"""What MobileNets and TensorFlow's examples use. A TFLite graph does not record the range."""


def needs_normalization(port: Port) -> bool:
    """Whether the port's type leaves open which values stand for black and white."""
    quantized = port.type.quantization is not None
    return port.dtype.kind == "f" or (quantized and port.dtype.itemsize > 1)


def is_image(path: Path) -> bool:
    """By suffix, since raw pixels can begin with an image's signature, as in "BM"."""
    return path.suffix.lower() in Image.registered_extensions()


def read_image(path: Path, port: Port, normalization: Normalization | None = None) -> np.ndarray:
    """The picture, upright, stretched to the port's size and repeated over its batch."""
    axes = _axes(port)
    sizes = dict(zip(axes, port.shape, strict=True))
    channels = sizes.get("C", 1)
    image = _decode(path, _MODES[channels])
    image = image.resize((sizes["W"], sizes["H"]), Image.Resampling.BILINEAR)
    pixels = np.asarray(image).reshape(1, sizes["H"], sizes["W"], channels)

    def arrange(values: np.ndarray) -> np.ndarray:
        ordered = values.transpose(["NHWC".index(axis) for axis in dict.fromkeys(axes + "NC")])
        return np.broadcast_to(ordered.reshape(ordered.shape[: len(axes)]), port.shape)

    if normalization is None and needs_normalization(port):
        normalization = Normalization.to_range(*DEFAULT_RANGE)
    if normalization is None:
        # Calibration spreads black to white over all of an 8-bit type, whatever the real range.
        black = -128 if port.dtype == np.int8 else 0
        return arrange(pixels.astype(np.int16) + black).astype(port.dtype, order="C")
    if not {len(normalization.mean), len(normalization.std)} <= {1, channels}:
        raise InputError(
            f"input {port.name!r} has {channels} channel(s): give the mean and the standard "
            "deviation as one number each, or one for each channel"
        )
    real = (pixels - np.array(normalization.mean)) / np.array(normalization.std)
    return np.ascontiguousarray(quantize(arrange(real), port))


def _axes(port: Port) -> str:
    """Which axes are batch, height, width and channels. Channels last wins where both fit."""
    if port.dtype.kind in "iuf":
        for axes in ("NHWC", "NCHW", "HWC", "CHW", "NHW", "HW"):
            if len(axes) == len(port.shape):
                sizes = dict(zip(axes, port.shape, strict=True))
                if sizes.get("C", 1) in _MODES and min(sizes["H"], sizes["W"]) > 1:
                    return axes
    raise InputError(
        f"input {port.name!r} is {port.type}, which is not an image with 1, 3 or 4 channels. "
        "Give it as a .npy, .npz or raw file."
    )


def _decode(path: Path, mode: str) -> Image.Image:
    """The picture as a viewer shows it, in 8 bits a channel."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise ValueError("floating-point pixels have no fixed range; save them as .npy")
        if image.mode.startswith("I"):
            # Pillow's own conversion of 16-bit grey clips where it should scale.
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        if image.has_transparency_data and mode != "RGBA":
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return image.convert(mode)
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is not an image in a known format, or is damaged") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None
