"""What the attention templates share: where a row's operands lie, its mask and its softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from armlet.ir.bodies.statements import Variable, let
from armlet.lowering.fused_layers import Attention, Guard
from armlet.lowering.groups import Group
from armlet.lowering.kernels.common.indices import Index, divide, index, loop, unravel
from armlet.lowering.kernels.common.memory import Arguments, Pointer
from armlet.lowering.kernels.common.template import K
from armlet.lowering.kernels.common.tiling import round_up
from armlet.lowering.kernels.common.vectors import Expr, filled, like
from armlet.lowering.kernels.cpu.arithmetic import VectorArithmetic
from armlet.lowering.kernels.cpu.template import CpuTemplate
from armlet.lowering.strides import Access
from armlet.lowering.targets import Target

LOWEST = float(np.finfo(np.float32).min)
"""A row's peak starts here, so that a score of minus infinity less it is not NaN."""

_LOG2_E = 1 / math.log(2)


class Operands(NamedTuple):
    query: Pointer
    key: Pointer
    value: Pointer
    result: Pointer
    mask: Pointer | None = None
    spans: Pointer | None = None


class Attending(CpuTemplate[K]):
    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        assert isinstance(self.node.layer, Attention)
        self.layer, self.step = self.node.layer, self.isa.float_matrix_step()
        mask = self.layer.mask
        self.accesses: list[Access] = [
            *(self.layer.query, self.layer.key, self.layer.value, self.layer.result),
            *((mask.values, mask.spans) if mask else ()),
        ]
        # A mask may be the lowest float, which no factor above one may touch.
        self._unit = 1 if mask else _LOG2_E
        self.scale = self.layer.scale * (self._unit if self.layer.cap is None else 1)

    def operands(self, arguments: Arguments) -> Operands:
        tensors = *self.node.inputs[:3], self.node.output, *self.node.inputs[3:]
        pairs = zip(tensors, self.accesses, strict=True)
        return Operands(*(arguments.tensor(tensor) + access.offset for tensor, access in pairs))

    def moved(self, operands: Operands, axes: Sequence[int], number: Index) -> Operands:
        """To the row of that number among those along `axes`."""
        position = unravel(number, [self.layer.rows[axis] for axis in axes])

        def offset(access: Access) -> Index:
            return sum(at * access.strides[axis] for axis, at in zip(axes, position, strict=True))

        pointers = zip(filter(None, operands), self.accesses, strict=True)
        return Operands(*(pointer + offset(access) for pointer, access in pointers))

    def keys_in_use(
        self, rows: Sequence[Operands], granule: int, count: int = 1, stride: int = 0
    ) -> tuple[Index, Index]:
        """Those that any row attends to, widened to multiples of `granule`.

        Each of `rows` stands for `count`, whose spans lie `stride` apart.
        """
        if self.layer.mask is None:
            return 0, round_up(self.layer.keys, granule)
        first, last = Variable(self.layer.keys), Variable(0)
        with loop(0, count if stride else 1) as number:
            for spans in (row.spans + number * stride for row in rows if row.spans):
                first.value = tirx.min(first.value, spans.load())
                last.value = tirx.max(last.value, (spans + 1).load())
        ends = index(first.value), index(last.value) + (granule - 1)
        start, stop = (let(divide(end, granule)[0] * granule) for end in ends)
        return start, stop

    def capped(self, scores: Expr) -> Expr:
        if self.layer.cap is None:
            return scores
        bounded = VectorArithmetic(self.isa).tanh(scores)
        return let(bounded * like(self.layer.cap * self._unit, bounded))

    def masked(self, scores: Expr, mask: Expr) -> Expr:
        assert self.layer.mask is not None
        if self.layer.mask.replaces:
            return let(tirx.Select(tirx.EQ(mask, like(0, mask)), scores, mask))
        return let(scores + mask)

    def weights(self, scores: Expr, peak: Expr) -> Expr:
        below = let(scores - peak)
        powers = below * like(_LOG2_E, below) if self.layer.mask else below
        return VectorArithmetic(self.isa).exp2_of_negative(powers)

    def normalized(self, sums: Expr, inverse: Expr) -> Expr:
        """`inverse` is that of the total of the weights."""
        result, infinity = let(sums * inverse), like(math.inf, inverse)
        if self.layer.guard is Guard.EMPTY:
            return let(tirx.Select(tirx.EQ(inverse, infinity), like(0, result), result))
        if self.layer.guard is Guard.NAN:
            return let(tirx.Select(inverse < infinity, result, like(0, result)))
        return result

    def zeros(self, rows: int, vectors: int) -> list[list[Expr]]:
        return [[filled(0, "float32", self.isa.lanes)] * vectors] * rows
