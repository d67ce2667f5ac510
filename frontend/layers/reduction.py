"""Layers that reduce whole axes."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

from armlet.base.tensors import Shape
from armlet.frontend.layers import checks, loops
from armlet.frontend.layers.arithmetic import PORTABLE
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.layers.loops import Index
from armlet.frontend.layers.rescaling import Multiplier
from armlet.frontend.lazy_tvm import Expr, te, tirx

_NUMBERS = checks.FLOAT32 + checks.BYTES + checks.INTEGERS


@dataclass(frozen=True)
class Mean(Layer):
    axes: tuple[int, ...]
    """Ascending, and not negative."""
    keep_dims: bool = False

    def infer(self, types: LayerTypes) -> list[Shape]:
        (x,) = types.inputs
        checks.require_uniform((x, types.output), _NUMBERS)
        for axis in self.axes:
            checks.require_axis(x, axis)
        if self.keep_dims:
            return [tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape))]
        return [tuple(n for axis, n in enumerate(x.shape) if axis not in self.axes)]

    def count(self, types: LayerTypes) -> int:
        """How many values each output is the mean of."""
        return math.prod(types.inputs[0].shape[axis] for axis in self.axes)

    def multiplier(self, types: LayerTypes) -> Multiplier:
        """For quantized types: what the sum of zero-point-free values is rescaled by."""
        ratio = Multiplier.of(checks.affine(types.inputs[0])[0] / checks.affine(types.output)[0])
        count = self.count(types)
        shift = min(count.bit_length() - 1, 32, 31 + ratio.exponent)
        return Multiplier((ratio.mantissa << shift) // count, ratio.exponent - shift)

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        (x,) = tensors
        source, output = types.inputs[0], types.output
        rank = len(source.shape)
        kept = [axis for axis in range(rank) if self.keep_dims or axis not in self.axes]

        def term(index: Index, k: Index) -> Expr:
            at = dict(zip(kept, index, strict=True)) | dict(zip(self.axes, k, strict=True))
            value = x(*(at[axis] for axis in range(rank)))
            if checks.is_byte(source):
                return PORTABLE.widen(value, checks.affine(source)[1])
            return value if checks.is_float(source) else PORTABLE.cast(value, "int64")

        def finish(_: Index, total: Expr) -> Expr:
            if checks.is_byte(source):
                steps = PORTABLE.rescale(total, self.multiplier(types))
                limits = checks.value_range(output.dtype)
                return PORTABLE.narrow(steps, checks.affine(output)[1], *limits, output.dtype)
            count = PORTABLE.constant(self.count(types), total)
            return PORTABLE.cast(tirx.div(total, count), output.dtype)

        extents = tuple(source.shape[axis] for axis in self.axes)
        along_row = rank - 1 not in self.axes
        return [loops.accumulate(output.shape, extents, term, finish, along_row=along_row)]


@dataclass(frozen=True)
class ArgExtreme(Layer):
    """The first position along `axis` of the best stored value. The axis is dropped."""

    axis: int

    @abstractmethod
    def beats(self, value: Expr, best: Expr) -> Expr: ...

    def infer(self, types: LayerTypes) -> list[Shape]:
        (x,) = types.inputs
        checks.require_dtype(x, _NUMBERS)
        checks.require_dtype(types.output, checks.INTEGERS, "output")
        checks.require_axis(x, self.axis)
        return [x.shape[: self.axis] + x.shape[self.axis + 1 :]]

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        (x,) = tensors

        def keep_better(best: Index, other: Index) -> tuple[Expr, ...]:
            wins = tirx.any(best[0] < 0, self.beats(other[1], best[1]))
            return tuple(tirx.Select(wins, new, old) for new, old in zip(other, best, strict=True))

        def nothing_yet(position_type: str, value_type: str) -> tuple[Expr, Expr]:
            return tirx.const(-1, position_type), tirx.const(0, value_type)

        search = te.comm_reducer(keep_better, nothing_yet, name="search")
        (k,) = loops.reduce_axes((types.inputs[0].shape[self.axis],))

        def candidates(index: Index) -> Expr:
            value = x(*index[: self.axis], k.var, *index[self.axis :])
            return search((PORTABLE.cast(k.var, types.output.dtype), value), axis=k)

        positions, _ = loops.compute(types.output.shape, candidates)
        return [positions]


@dataclass(frozen=True)
class ArgMax(ArgExtreme):
    def beats(self, value: Expr, best: Expr) -> Expr:
        return value > best


@dataclass(frozen=True)
class ArgMin(ArgExtreme):
    def beats(self, value: Expr, best: Expr) -> Expr:
        return value < best
