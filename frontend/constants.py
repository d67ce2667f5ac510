"""Tensors that a reader makes up, which no file holds."""

from __future__ import annotations

import numpy as np

from armlet.base.tensors import Quantization, TensorType
from armlet.frontend.graph import Tensor


def constant(name: str, value: np.ndarray, quantization: Quantization | None = None) -> Tensor:
    return Tensor(name, TensorType(value.shape, value.dtype, quantization), value)
