"""The instruction sets of Cortex-M cores, as the templates of every CPU see them.

Their fastest kernels are in `kernels/mcu`. Without Helium a register is one word, and LLVM takes
the templates' short vectors apart.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tvm import tirx

from armlet.ir.bodies.arithmetic import PORTABLE
from armlet.ir.bodies.statements import let
from armlet.ir.layers.checks import value_range
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.requantize import FixedPoint, ScalingForm
from armlet.lowering.kernels.common.vectors import (
    Expr,
    Number,
    cast,
    concatenate,
    intrinsic,
    lanes_of,
    lanewise,
    like,
    part,
    split,
    view,
)
from armlet.lowering.kernels.cpu.builder import instruction, opaque
from armlet.lowering.kernels.cpu.isa.base import Isa, multiply_add
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    DepthwiseStep,
    MatrixStep,
)

_TRIP = 16
"""Instructions in a loop's trip. Flash is dearer here than a branch."""


def _widening_multiply_add(sums: Expr, first: Expr, second: Expr) -> Expr:
    return let(sums + cast(first, INT32) * cast(second, INT32))


def _add_times_scalar(sums: Expr, inputs: Expr, weights: Expr) -> Expr:
    """LLVM would widen the input as a vector, multiply and add apart, and spill early loads."""
    operands = sums, cast(weights, INT32), cast(part(inputs, 0, 1), INT32)
    return opaque(instruction("vmla.s32 $0, $2, $3", "=w,0,w,r", *operands), "w", pinned=True)


def _dot_of_fours(sums: Expr, first: Expr, second: Expr) -> Expr:
    for pair in zip(*(split(x, lanes_of(sums)) for x in (first, second)), strict=True):
        sums = _widening_multiply_add(sums, *pair)
    return sums


def _multiply_then_add(sums: Expr, first: Expr, second: Expr) -> Expr:
    """These take a Cortex-M4 one cycle each, and the fused instruction three."""
    return let(sums + PORTABLE.fence(first * second))


def _dual_multiply_add(sums: Expr, first: Expr, second: Expr) -> Expr:
    return let(intrinsic("arm.smlad", "int32", view(first, INT32), view(second, INT32), sums))


class Thumb(Isa):
    """Armv6-M: eight registers that arithmetic can use, and no product wider than 32 bits."""

    vector_bytes = 4
    registers = 8
    vector_constraint = "r"
    index_dtype = "int32"

    def float_matrix_step(self) -> MatrixStep:
        shape = self.lanes, 1, 1
        return MatrixStep("fma", multiply_add, FLOAT32, FLOAT32, *shape, trip_instructions=_TRIP)

    def wide_matrix_step(self) -> MatrixStep:
        return self._integer_step(INT16)

    def integer_matrix_step(self, rows: int, run: int, unsigned: bool) -> MatrixStep:
        return replace(self._integer_step(INT8), dot=_dot_of_fours)

    def _integer_step(self, dtype: np.dtype) -> MatrixStep:
        shape = (
            dtype,
            dtype,
            self.lanes,
            1,
            1,
            1,
            int(self.lanes == 1),
        )  # A product needs a register.
        return MatrixStep("mul", _widening_multiply_add, *shape, trip_instructions=_TRIP)

    def wide_depthwise_step(self) -> DepthwiseStep:
        return DepthwiseStep("mul", _widening_multiply_add, INT16, INT16, self.lanes, 1, 1)

    def multiply_high(self, first: Expr, second: Expr) -> Expr:
        return self._high_half(first, second, rounds=True)

    def _high_half(self, first: Expr, second: Expr, rounds: bool) -> Expr:
        """From the halves of both, which is quicker than a call for their 64-bit product."""
        (a, a_low), (b, b_low) = (
            (let(x >> 16), let(x & 0xFFFF)) for x in (let(first), let(second))
        )
        lows = cast(a_low, "uint32") * cast(b_low, "uint32")
        middle = let(a * b_low + cast(lows >> like(16, lows), INT32))
        rest = let(a_low * b + (middle & 0xFFFF) + (rounds << 14))
        return let(PORTABLE.wrapping(operator.add, (a * b + (middle >> 16)) << 1, rest >> 15))

    def shift_right_rounding(self, value: Expr, shift: Expr) -> Expr:
        nearly = let(value >> (shift - 1))
        return nearly - (nearly >> 1)

    def scaling_parameters(self, scaling: FixedPoint) -> list[np.ndarray]:
        return [scaling.mantissas, scaling.shifts]

    def scaling_form(self, scaling: FixedPoint) -> ScalingForm:
        return ScalingForm(scaling.rounds_product, scaling.signed_ties, False, False, None)

    def scale(self, scaling: ScalingForm, sums: Expr, parameters: Sequence[Expr]) -> Expr:
        mantissas, shifts = parameters
        product = self._high_half(sums, mantissas, scaling.rounds_product)
        if scaling.signed_ties:  # A shift of zero has no ties.
            product = let(product + ((product & -shifts) >> 31))
        return self._shift_rounding(product, shifts)

    def _shift_rounding(self, value: Expr, shifts: Expr) -> Expr:
        """By zero to 31 bits, of values that leave room for the half."""
        unsigned = cast(shifts, "uint32")
        half = cast(like(1, unsigned) << unsigned >> like(1, unsigned), INT32)
        return let((value + half) >> shifts)

    def narrow(
        self, vectors: Sequence[Expr], zero_point: Number, dtype: np.dtype, fits_int16: bool
    ) -> Expr:
        def stored(value: Expr) -> Expr:
            if isinstance(zero_point, int):
                return PORTABLE.narrow(value, zero_point, *value_range(dtype), dtype)
            moved = PORTABLE.clamp(value, -(2**15), 2**15 - 1) + like(zero_point, value)
            return cast(PORTABLE.clamp(moved, *value_range(dtype)), dtype)

        return let(concatenate([let(stored(value)) for value in vectors]))


class Dsp(Thumb):
    """Armv7E-M and Armv8-M with the DSP extension. The registers are those of the FPU."""

    registers = 24

    def float_matrix_step(self) -> MatrixStep:
        return replace(super().float_matrix_step(), name="mul add", multiply_add=_multiply_then_add)

    def float_depthwise_step(self) -> DepthwiseStep:
        step = super().float_depthwise_step()
        return replace(step, name="mul add", multiply_add=_multiply_then_add)

    def wide_matrix_step(self) -> MatrixStep:
        shape = INT16, INT16, 1, 2, 2
        spare = self.registers - 11  # Integers have only the core's registers.
        return MatrixStep("smlad", _dual_multiply_add, *shape, 1, spare, trip_instructions=_TRIP)

    def integer_matrix_step(self, rows: int, run: int, unsigned: bool) -> MatrixStep:
        return self.wide_matrix_step()

    def _high_half(self, first: Expr, second: Expr, rounds: bool) -> Expr:
        """smmul takes the doubled factor. What that loses by wrapping is a multiple of `first`."""
        wide = let(cast(second, "int64"))
        turns = cast((wide + like(1 << 30, wide)) >> like(31, wide), INT32)
        high = instruction(
            f"smmul{'r' * rounds} $0, $1, $2", "=r,r,r", first, let(cast(wide * 2, INT32))
        )
        return let(
            PORTABLE.wrapping(operator.add, high, PORTABLE.wrapping(operator.mul, first, turns))
        )

    def dot(self, total: Expr, first: Expr, second: Expr) -> Expr:
        """Adds the products of two registers of int16 to an int32, which wraps."""
        return _dual_multiply_add(total, first, second)


class Helium(Thumb):
    """Armv8.1-M with the vector extension, for integers and floats."""

    vector_bytes = 16
    registers = 8
    vector_constraint = "w"
    widens_loads = multiplies_fractions = True

    def _integer_step(self, dtype: np.dtype) -> MatrixStep:
        return replace(super()._integer_step(dtype), multiply_add=_add_times_scalar)

    def dot(self, total: Expr, first: Expr, second: Expr) -> Expr:
        is_unsigned = subtracts = exchanges = tirx.const(0, "int32")
        options = is_unsigned, subtracts, exchanges
        return let(intrinsic("arm.mve.vmldava", "int32", *options, total, first, second))

    def lookup(self, table: Pointer, indices: Expr) -> Expr:
        bits, shift, is_unsigned = (tirx.const(x, "int32") for x in (8, 0, 1))
        operands = table.address(), let(indices), bits, shift, is_unsigned
        return let(tirx.call_llvm_intrin("uint8x16", "llvm.arm.mve.vldr.gather.offset", *operands))

    def _high_half(self, first: Expr, second: Expr, rounds: bool) -> Expr:
        return let(lanewise(f"arm.mve.vq{'r' * rounds}dmulh", first, second))

    def _shift_rounding(self, value: Expr, shifts: Expr) -> Expr:
        saturates, rounds, is_unsigned = (tirx.const(x, "int32") for x in (0, 1, 0))
        return let(lanewise("arm.mve.vshl.vector", value, -shifts, saturates, rounds, is_unsigned))

    def shift_right_rounding(self, value: Expr, shift: Expr) -> Expr:
        return self._shift_rounding(value, shift)
