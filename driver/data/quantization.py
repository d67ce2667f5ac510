"""Moving between real numbers and the values that a port stores."""

from __future__ import annotations

import numpy as np

from armlet.base.tensors import Port


def quantize(real: np.ndarray, port: Port) -> np.ndarray:
    """The nearest values of the port's type, which must be integer or float."""
    if port.dtype.kind == "f":
        return real.astype(port.dtype)
    scale, zero_point = _parameters(port)
    limits = np.iinfo(port.dtype)
    return np.clip(np.rint(real / scale) + zero_point, limits.min, limits.max).astype(port.dtype)


def dequantize(stored: np.ndarray, port: Port) -> np.ndarray:
    """What the stored values stand for. Those of a port without quantization are unchanged."""
    if port.type.quantization is None or port.dtype.kind not in "iu":
        return stored
    scale, zero_point = _parameters(port)
    return (stored.astype(np.float64) - zero_point) * scale


def _parameters(port: Port) -> tuple[np.ndarray, np.ndarray]:
    """Scales and zero points, shaped to broadcast over the port."""
    quantization = port.type.quantization
    if quantization is None:
        return np.array(1.0), np.array(0)
    shape = [-1 if axis == quantization.axis else 1 for axis in range(len(port.shape))]
    shape = shape if quantization.per_channel else []
    return np.reshape(quantization.scales, shape), np.reshape(quantization.zero_points, shape)
