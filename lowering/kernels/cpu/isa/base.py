"""What a kernel template may ask of an instruction set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from tvm import tirx

from armlet.ir.bodies.arithmetic import PORTABLE
from armlet.ir.bodies.statements import let
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.requantize import FixedPoint, ScalingForm
from armlet.lowering.kernels.common.staircase import MIDDLE
from armlet.lowering.kernels.common.vectors import (
    Expr,
    Number,
    cast,
    concatenate,
    dtype_of,
    lanes_of,
    lanewise,
    like,
    part,
    split,
    view,
)
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import (
    FLOAT16,
    FLOAT32,
    DepthwiseStep,
    MatrixStep,
)
from armlet.lowering.kernels.cpu.linear_sum import LinearSum
from armlet.lowering.machine.pipelines import Pipeline


class Isa(ABC):
    """A set of vector instructions."""

    vector_bytes: int
    registers: int
    vector_constraint: str
    """The letter by which LLVM's inline assembly asks for a vector register."""
    index_dtype: str
    has_byte_dot_product = False
    widens_loads = False
    """Whether part of a register is best loaded alone, since a load widens it and no move does."""
    multiplies_fractions = False
    """Whether `multiply_high` takes a register of int16 too, and that is worth using."""
    pipeline: Pipeline | None = None

    @property
    def in_order(self) -> bool:
        """Whether the core stops for every load that misses, and does nothing ahead of its turn."""
        return self.pipeline is not None and self.pipeline.in_order

    @property
    def load_cost(self) -> float:
        """Of one register among several that lie together, in instructions."""
        return 1

    @property
    def lanes(self) -> int:
        """Of 32 bits, in one register."""
        return self.vector_bytes // 4

    def after_load(self, vector: Expr) -> Expr:
        """A chance to keep LLVM from merging a load with what uses it."""
        return vector

    def before_widening(self, sums: Expr) -> Expr:
        """For a step's sums, of which only some lanes may then be needed in 64 bits."""
        return sums

    @abstractmethod
    def float_matrix_step(self) -> MatrixStep: ...

    def half_matrix_step(self) -> MatrixStep:
        """For targets with half-precision arithmetic."""
        step = self.float_matrix_step()
        halves = replace(step, name=f"{step.name} fp16", input_dtype=FLOAT16, weight_dtype=FLOAT16)
        return replace(halves, lanes=2 * step.lanes, run=2 * step.run)

    @abstractmethod
    def wide_matrix_step(self) -> MatrixStep:
        """A step on 16-bit elements, which hold any 8-bit value less its zero point."""

    @abstractmethod
    def integer_matrix_step(self, rows: int, run: int, unsigned: bool) -> MatrixStep:
        """The best step for `rows` inputs, whose bytes lie in runs of `run`.

        `unsigned` says that both sides are stored as uint8, which a step may take as they are.
        """

    def float_depthwise_step(self) -> DepthwiseStep:
        return DepthwiseStep("fma", multiply_add, FLOAT32, FLOAT32, self.lanes, 1, 1)

    def half_depthwise_step(self) -> DepthwiseStep:
        return DepthwiseStep("fma fp16", multiply_add, FLOAT16, FLOAT16, 2 * self.lanes, 1, 1)

    @abstractmethod
    def wide_depthwise_step(self) -> DepthwiseStep: ...

    def integer_depthwise_step(self, lowest: int, highest: int) -> DepthwiseStep:
        """The best step for 8-bit inputs, and weights that are in a range less their zero point."""
        return self.wide_depthwise_step()

    @abstractmethod
    def multiply_high(self, first: Expr, second: Expr) -> Expr:
        """(first * second + 2^30) >> 31 on a register of int32. No pair is both -2^31."""

    def multiply_short(self, first: Expr, second: Expr) -> Expr:
        """The products of two registers' worth of int32 whose values fit 16 bits."""
        return first * second

    def sum_numbers(self, form: LinearSum, dtype: np.dtype) -> list[np.number]:
        """The form as `sum_bytes` takes it, for operands of that type."""
        return list(np.array([form.first, form.second, form.offset, form.shift], np.int32))

    def sum_bytes(self, numbers: Sequence[Number], first: Expr, second: Expr) -> Expr:
        """The form of a register of each, saturated to their type but not yet clamped."""
        x, y = (cast(operand, "int32") for operand in (first, second))
        a, b, offset, shift = (like(number, x) for number in numbers)
        total = let((x * a + offset + y * b) >> shift)
        return self.narrow(split(total, self.lanes), 0, dtype_of(first), fits_int16=False)

    def shift_right_rounding(self, value: Expr, shift: Expr) -> Expr:
        """(value + 2^(shift - 1)) >> shift on one register, without overflow, for shift >= 1."""
        nearly = let(value >> (shift - 1))
        return (nearly >> 1) + (nearly & 1)

    @abstractmethod
    def scaling_parameters(self, scaling: FixedPoint) -> list[np.ndarray]:
        """The int32 arrays, one value a channel, that `scale` takes a register of each."""

    def scaling_form(self, scaling: FixedPoint) -> ScalingForm:
        """Without the facts that gain nothing here, so that more layers have the same code."""
        return scaling.form

    @abstractmethod
    def scale(self, scaling: ScalingForm, sums: Expr, parameters: Sequence[Expr]) -> Expr:
        """One register of sums, scaled and rounded."""

    @abstractmethod
    def narrow(
        self, vectors: Sequence[Expr], zero_point: Number, dtype: np.dtype, fits_int16: bool
    ) -> Expr:
        """Up to four registers of int32, plus the zero point, saturated to 8 bits, in order."""

    def requantize(
        self,
        scaling: ScalingForm,
        sums: Sequence[Expr],
        parameters: Sequence[Sequence[Expr]],
        zero_point: Number,
        dtype: np.dtype,
    ) -> Expr:
        """`scale`, then `narrow`."""
        scaled = [self.scale(scaling, *pair) for pair in zip(sums, parameters, strict=True)]
        return self.narrow(scaled, zero_point, dtype, scaling.fits_int16)

    @property
    def scales_in_floats(self) -> bool:
        """Whether a fused multiply-add and a load of its addend cost less than `scale`."""
        return False

    @property
    def reloads_addends(self) -> bool:
        """Whether a multiply-add overwrites its addend, and a load costs less than a copy."""
        return False

    def fused(self, addend: Expr, first: Expr, second: Expr) -> Expr:
        """With one rounding, on every core."""
        return let(lanewise("fma", first, second, addend))

    def narrow_floats(self, vectors: Sequence[Expr], dtype: np.dtype) -> Expr:
        """`narrow`, for the low 16 bits of the floats that `staircase` describes."""
        middle = int(np.float32(MIDDLE).view(np.int32))
        return self.narrow([let(view(x, "int32") - middle) for x in vectors], 0, dtype, True)

    def lookup_table(self, table: np.ndarray) -> np.ndarray:
        """256 bytes, in the form that `lookup` reads."""
        return table

    def lookup(self, table: Pointer, indices: Expr) -> Expr:
        """The table's entries at one register of uint8 indices."""
        lanes = (part(indices, lane, 1) for lane in range(lanes_of(indices)))
        return concatenate([(table + cast(lane, "int32")).load() for lane in lanes])

    def nearest_between(self, value: Expr, lowest: Expr, highest: Expr) -> Expr:
        """`Arithmetic.nearest_between`, on one register."""
        return PORTABLE.nearest_between(let(value), lowest, highest)

    def reciprocal(self, value: Expr) -> Expr:
        """Of floats, within two units of the last place."""
        return let(like(1, value) / value)

    def at_least(self, value: Expr, bound: Expr) -> Expr:
        """The larger float, or NaN where `value` is NaN."""
        return let(tirx.Select(value < bound, bound, value))

    def at_most(self, value: Expr, bound: Expr) -> Expr:
        """The smaller float, or NaN where `value` is NaN."""
        return let(tirx.Select(value > bound, bound, value))


def multiply_add(sums: Expr, first: Expr, second: Expr) -> Expr:
    """In float, fused where the core can."""
    return let(lanewise("fmuladd", first, second, sums))


def in_pairs(combine: Callable[[Expr, Expr], Expr], vectors: Sequence[Expr]) -> list[Expr]:
    """Combine neighbours; an odd one out is paired with zeros."""
    even = [*vectors, like(0, vectors[0])] if len(vectors) % 2 else vectors
    return [let(combine(*even[k : k + 2])) for k in range(0, len(even), 2)]
