"""Layers that stand for a run of a transformer's. Only a backend with a template gets them."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

from armlet.base.tensors import Shape
from armlet.ir.bodies import loops
from armlet.ir.bodies.arithmetic import PORTABLE
from armlet.ir.bodies.loops import Index
from armlet.ir.layers.layer import Layer, LayerTypes
from armlet.ir.layers.movement.gather import Gather
from armlet.ir.lazy_tvm import Expr, te, tirx
from armlet.lowering.panels import Panels
from armlet.lowering.strides import Access

HIDDEN = -(2.0**126)
"""A mask as low leaves a key no weight beside one with a higher mask, for any score below 1e30."""

_MANY_QUERIES = 8


class Fused(Layer):
    """It has a plain body only if its template has knobs, whose results `tune` checks."""

    def infer(self, types: LayerTypes) -> list[Shape]:
        return [types.output.shape]

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        raise AssertionError("a pass makes it only where a template takes it")


class Normalize(Fused):
    """Each row, less its mean if `centred`, over the root of its mean square plus `epsilon`."""

    centred: bool
    epsilon: float


class Rotate(Fused):
    """Rotary embedding. Each half of a row is a * b + c * d, where the first subtracts instead.

    The inputs are those four of each half.
    """

    rows: Shape
    half: int
    operands: tuple[Access, ...]
    """Along `rows` and a half."""
    result: Access
    """Along `rows`, the halves and a half."""


class Guard(enum.Enum):
    """Which rows of a softmax the model replaces with zeros."""

    NONE = enum.auto()
    EMPTY = enum.auto()
    """Those in which every score is minus infinity."""
    NAN = enum.auto()


class Mask(NamedTuple):
    values: Access
    """Along the rows and the keys."""
    spans: Access
    """Along the rows."""
    replaces: bool
    """Whether a value other than zero takes its score's place, and is not added to it."""


class Attention(Fused):
    """softmax(scale * queries . keys + mask) . values, for each row.

    The inputs are the queries, keys and values, and perhaps a mask and its `MaskSpans`.
    """

    rows: Shape
    """Batches, heads and queries alike. Along some of these axes the keys and values stay."""
    keys: int
    depth: int
    """Of a query and a key."""
    width: int
    """Of a value."""
    scale: float
    query: Access
    """Along the rows and the depth, as `result` is along the rows and the width."""
    key: Access
    """Along the rows, the keys and the depth, as `value` is along those and the width."""
    value: Access
    result: Access
    mask: Mask | None = None
    guard: Guard = Guard.NONE
    cap: float | None = None
    """If there is one, the mask meets this times the tanh of each scaled product."""

    @property
    def sharing_axes(self) -> list[int]:
        """Those of the rows along which the keys and values stay."""
        return [
            k for k in range(len(self.rows)) if self.key.strides[k] == self.value.strides[k] == 0
        ]

    @property
    def query_axis(self) -> int | None:
        """The longest of those, if it has enough rows to fill a vector's lanes."""
        axis = max(reversed(self.sharing_axes), key=self.rows.__getitem__, default=None)
        return axis if axis is not None and self.rows[axis] >= _MANY_QUERIES else None

    def multiply_adds(self, types: LayerTypes) -> int:
        return math.prod(self.rows) * self.keys * (self.depth + self.width)

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        def read(operand: int, access: Access, *at: Expr) -> Expr:
            offset = access.offset + sum(map(operator.mul, at, access.strides))
            return _at(tensors[operand], types.inputs[operand].shape, offset)

        def product(at: Index, k: Index) -> Expr:
            return read(0, self.query, *at[:-1], *k) * read(1, self.key, *at, *k)

        def score(at: Index, total: Expr) -> Expr:
            scaled = total * PORTABLE.constant(self.scale, total)
            if self.cap is not None:
                scaled = PORTABLE.tanh(scaled) * PORTABLE.constant(self.cap, total)
            if self.mask is None:
                return scaled
            mask = read(3, self.mask.values, *at)
            is_kept = tirx.EQ(mask, PORTABLE.constant(0, mask))
            return tirx.Select(is_kept, scaled, mask) if self.mask.replaces else scaled + mask

        def over_keys(
            shape: Shape, reducer: Callable[..., Expr], term: Callable[[Index, Expr], Expr]
        ) -> te.Tensor:
            (k,) = loops.reduce_axes((self.keys,))
            return loops.compute(shape, lambda at: reducer(term(at, k.var), axis=k))

        def weight(row: Index, key: Expr) -> Expr:
            return PORTABLE.exp(scores(*row, key) - peaks(*row))

        def weighed(at: Index, key: Expr) -> Expr:
            return weight(at[:-1], key) * read(2, self.value, *at[:-1], key, at[-1])

        def result(index: Index) -> Expr:
            offset = loops.flatten(index, types.output.shape)
            axes = zip(self.result.strides, (*self.rows, self.width), strict=True)
            at = [offset // max(stride, 1) % extent for stride, extent in axes]
            total = totals(*at[:-1])
            zero = PORTABLE.constant(0, total)
            if self.guard is Guard.EMPTY:
                return tirx.Select(tirx.EQ(total, zero), zero, sums(*at) / total)
            mean = sums(*at) / total
            return tirx.Select(total > zero, mean, zero) if self.guard is Guard.NAN else mean

        shape = *self.rows, self.keys
        scores = loops.accumulate(shape, (self.depth,), product, score, along_row=False)
        peaks = over_keys(self.rows, loops.largest("float32"), lambda at, key: scores(*at, key))
        totals = over_keys(self.rows, te.sum, weight)
        sums = over_keys((*self.rows, self.width), te.sum, weighed)
        return [loops.compute(types.output.shape, result)]


class MaskSpans(Fused):
    """For each row of a mask, the first key that is not `HIDDEN`, and one past the last.

    Where all are hidden, all count.
    """


class CompressedMatMul(Fused):
    """Rows of float32 or int8 times weights [out, in] of int8 or float16, as float32.

    With a `block`, further inputs are the scales of the weights' blocks and perhaps zero points.
    """

    block: int = 0

    def multiply_adds(self, types: LayerTypes) -> int:
        return types.output.size * types.inputs[1].shape[1]

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        (x, values, *numbers), shape = tensors, types.output.shape
        length = types.inputs[1].shape[1]

        def product(at: Index, k: Index) -> Expr:
            offset = loops.flatten(at[:-1], shape[:-1]) * length + k[0]
            weight = PORTABLE.cast(values(at[-1], *k), "float32")
            if numbers:
                own = (each(at[-1], k[0] // self.block) for each in numbers)
                scale, *zero = (PORTABLE.cast(each, "float32") for each in own)
                weight = (weight - zero[0] if zero else weight) * scale
            return PORTABLE.cast(_at(x, types.inputs[0].shape, offset), "float32") * weight

        return [loops.accumulate(shape, (length,), product, lambda _, y: y, along_row=False)]


class GatherPanels(Gather):
    """Of a constant table, which is to be stored in this form."""

    panels: Panels = field(kw_only=True)


def _at(tensor: te.Tensor, shape: Shape, offset: Expr) -> Expr:
    return tensor(*loops.unflatten(offset, shape))
