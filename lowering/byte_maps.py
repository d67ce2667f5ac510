"""Layers that lowering makes for itself: any function of one 8-bit value."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from armlet.frontend.layers.arithmetic import Arithmetic
from armlet.frontend.layers.elementwise import Elementwise
from armlet.frontend.layers.layer import LayerTypes
from armlet.frontend.lazy_tvm import Expr


@dataclass(frozen=True)
class ByteTable(Elementwise):
    entries: bytes = field(repr=False)
    """Indexed by the input's byte."""

    def table(self, types: LayerTypes) -> np.ndarray:
        return np.frombuffer(self.entries, types.output.dtype)

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        raise AssertionError("a layer with a table is looked up")


@dataclass(frozen=True)
class ByteShift(Elementwise):
    """Clamps, then adds modulo 256. This covers ReLU, and changing between int8 and uint8."""

    minimum: int
    maximum: int
    offset: int

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        clamped = math.cast(math.clamp(values[0], self.minimum, self.maximum), "uint8")
        return math.cast(clamped + math.constant(self.offset, clamped), types.output.dtype)
