"""Neon, on Armv8 and Armv7."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armlet.ir.bodies.statements import let
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.requantize import FixedPoint, ScalingForm
from armlet.lowering.kernels.common.vectors import (
    Expr,
    Number,
    cast,
    concatenate,
    dtype_of,
    filled,
    intrinsic,
    lanes_of,
    lanewise,
    like,
    part,
    shuffle,
    splat,
    split,
    view,
)
from armlet.lowering.kernels.cpu.builder import opaque
from armlet.lowering.kernels.cpu.isa.base import Isa, in_pairs, multiply_add
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    ChainStep,
    DepthwiseStep,
    MatrixStep,
    PairedTaps,
)
from armlet.lowering.kernels.cpu.linear_sum import LinearSum


class Neon(Isa):
    """Armv8.0."""

    vector_bytes = 16
    registers = 32
    vector_constraint = "w"
    index_dtype = "int64"

    @property
    def load_cost(self) -> float:
        if self.pipeline is None:
            return 0.6
        if self.pipeline.loads_take_vector_pipe:
            return 1
        return 0.6 / self.pipeline.ports["L"].bit_count()

    def _run(self, dtype: np.dtype) -> int:
        """The elements of a row to load at once: half a register, where that alone is free."""
        halves = self.pipeline and self.in_order and not self.pipeline.loads_take_vector_pipe
        return (8 if halves else 16) // dtype.itemsize

    @property
    def _trip(self) -> int:
        """Vector instructions in a loop's trip. With more, LLVM loads too far ahead and spills."""
        return 64 if self.in_order else 128

    def _call(self, name: str, result: str, *arguments: Expr) -> Expr:
        return let(intrinsic(f"aarch64.neon.{name}", result, *arguments))

    def float_matrix_step(self) -> MatrixStep:
        step = MatrixStep("fmla", multiply_add, FLOAT32, FLOAT32, 4, 1, self._run(FLOAT32))
        return replace(step, spare_registers=1 + self.in_order, trip_instructions=self._trip)

    def wide_matrix_step(self) -> MatrixStep:
        return MatrixStep("smlal", self._add_product, INT16, INT16, 4, 1, self._run(INT16))

    def integer_matrix_step(self, rows: int, run: int, unsigned: bool) -> MatrixStep:
        return self._chain_step() if run > 1 else self.wide_matrix_step()

    def _chain_step(self) -> ChainStep:
        return ChainStep(
            *("sadalp", self._add_short_product, INT8, INT8, 4, 2, 2),
            multiply=self._first_short_product,
            widen_into=self._add_neighbours,
            load_pair=self._load_pair,
            load_bytes=self._link_bytes,
        )

    def _load_pair(self, pointer: Pointer, size: int) -> Expr:
        pair = view(pointer.load(2), "uint16")
        if self.pipeline and self.in_order:
            # By way of an integer register, so that it can share its cycle with a load of weights.
            pair = cast(opaque(cast(pair, "uint32"), "r"), "uint16")
        spread = view(splat(pair, size // 2), INT8)
        return opaque(spread, "w") if size > 8 else let(spread)

    def _link_bytes(self, rows: int, vectors: int) -> tuple[int, int]:
        """A load of half a register is free only beside a row's pair."""
        return (16, 16) if vectors > 2 * rows else (8, 8)

    def _add_product(self, sums: Expr, inputs: Expr, weights: Expr) -> Expr:
        return let(sums + self._call("smull", "int32x4", weights, inputs))

    def _short_product(self, inputs: Expr, weights: Expr) -> Expr:
        return self._call("smull", "int16x8", inputs, weights)

    def _first_short_product(self, inputs: Expr, weights: Expr) -> Expr:
        """Otherwise LLVM would start a sum with its second product."""
        return opaque(self._short_product(inputs, weights), "w")

    def _add_short_product(self, sums: Expr, inputs: Expr, weights: Expr) -> Expr:
        total = view(sums, INT16) + self._short_product(inputs, weights)
        # Left to regroup a long sum, LLVM would keep all its products at once.
        return let(view(opaque(total, "w", pinned=not self.pipeline), dtype_of(sums)))

    def _add_neighbours(self, sums: Expr, halves: Expr) -> Expr:
        return let(sums + self._call("saddlp", "int32x4", halves))

    def wide_depthwise_step(self) -> DepthwiseStep:
        return DepthwiseStep("smlal", self._add_product, INT16, INT16, 4, 1, vectors=2)

    def integer_depthwise_step(self, lowest: int, highest: int) -> DepthwiseStep:
        if lowest < -127 or highest > 127:
            return self.wide_depthwise_step()
        return PairedTaps(
            *("saddw", self._add_short_product, INT8, INT8, 4, 1, 2, 2),
            multiply=self._short_product,
        )

    def multiply_high(self, first: Expr, second: Expr) -> Expr:
        return self._call("sqrdmulh", "int32x4", first, second)

    def multiply_short(self, first: Expr, second: Expr) -> Expr:
        # Otherwise LLVM works out each half on its own, in more than twice the instructions.
        halves = (split(opaque(cast(x, INT16), "w"), 4) for x in (first, second))
        pairs = zip(*halves, strict=True)
        return concatenate([self._call("smull", "int32x4", *pair) for pair in pairs])

    def sum_numbers(self, form: LinearSum, dtype: np.dtype) -> list[np.number]:
        if (digits := form.digits(0 if dtype == INT8 else 128)) is None:
            return super().sum_numbers(form, dtype)
        kinds: list[type[np.number]] = [np.int8, np.int8, np.int16]
        places = (kind(x) for place in digits for kind, x in zip(kinds, place, strict=True))
        return [*places, np.int16(16 - form.shift)]

    def sum_bytes(self, numbers: Sequence[Number], first: Expr, second: Expr) -> Expr:
        """Long multiplication in base 256: each digit's products fit 16 bits, and carry upwards."""
        if len(numbers) < 10:
            return super().sum_bytes(numbers, first, second)
        dtype, digits = dtype_of(first), (numbers[:3], numbers[3:6], numbers[6:9])
        signed = [x if dtype == INT8 else view(x ^ like(128, x), INT8) for x in (first, second)]
        halves = []
        for start in (0, 8):
            total = None
            for *factors, offset in digits:
                own = filled(offset, INT16, 8)
                total = own if total is None else own + (total >> like(8, total))
                for x, factor in zip(signed, factors, strict=True):
                    pair = part(x, start, 8), filled(factor, INT8, 8)
                    total = let(total + self._call("smull", "int16x8", *pair))
            halves.append(self._call("sshl", "int16x8", total, like(numbers[9], total)))
        return self._bytes(halves, 4, 0, dtype)

    def shift_right_rounding(self, value: Expr, shift: Expr) -> Expr:
        return self._call("srshl", "int32x4", value, like(0, shift) - shift)

    def scaling_parameters(self, scaling: FixedPoint) -> list[np.ndarray]:
        return [scaling.mantissas, -scaling.shifts]

    def scale(self, scaling: ScalingForm, sums: Expr, parameters: Sequence[Expr]) -> Expr:
        product = self._product(scaling, sums, parameters)
        return self._call("srshl", "int32x4", product, parameters[1])

    def _product(self, scaling: ScalingForm, sums: Expr, parameters: Sequence[Expr]) -> Expr:
        mantissas, left_shifts = parameters
        multiply = "sqrdmulh" if scaling.rounds_product else "sqdmulh"
        product = self._call(multiply, "int32x4", sums, mantissas)
        if scaling.signed_ties:
            # A shift of zero has no ties, and leaves the sign bit of its negation clear.
            product += (product if scaling.always_shifts else product & left_shifts) >> 31
        return product

    def requantize(
        self,
        scaling: ScalingForm,
        sums: Sequence[Expr],
        parameters: Sequence[Sequence[Expr]],
        zero_point: Number,
        dtype: np.dtype,
    ) -> Expr:
        shift = scaling.common_shift
        if shift is None or not 1 <= shift <= 16:
            return super().requantize(scaling, sums, parameters, zero_point, dtype)

        # One shift for all channels can be part of the narrowing.
        def shifted(*pair: Expr) -> Expr:
            return concatenate([self._call("sqrshrn", "int16x4", x, shift) for x in pair])

        products = [self._product(scaling, *pair) for pair in zip(sums, parameters, strict=True)]
        return self._bytes(in_pairs(shifted, products), len(sums), zero_point, dtype)

    def narrow(
        self, vectors: Sequence[Expr], zero_point: Number, dtype: np.dtype, fits_int16: bool
    ) -> Expr:
        halves = in_pairs(self._truncate if fits_int16 else self._saturate, vectors)
        return self._bytes(halves, len(vectors), zero_point, dtype)

    @property
    def scales_in_floats(self) -> bool:
        return not self.in_order

    @property
    def reloads_addends(self) -> bool:
        return not self.in_order

    def narrow_floats(self, vectors: Sequence[Expr], dtype: np.dtype) -> Expr:
        return self.narrow([view(x, INT32) for x in vectors], 0, dtype, fits_int16=True)

    def _bytes(self, halves: list[Expr], vectors: int, zero_point: Number, dtype: np.dtype) -> Expr:
        lowest = np.iinfo(dtype).min
        # With the zero point at the bottom of the range, it is only a flipped top bit.
        offset = 0 if zero_point == lowest else zero_point
        if offset:
            halves = [lanewise("sadd.sat", half, like(offset, half)) for half in halves]
        name = "sqxtn" if dtype == INT8 and zero_point != lowest else "sqxtun"
        packed = concatenate([self._call(name, "int8x8", half) for half in halves])
        if dtype == INT8 and zero_point == lowest:
            packed ^= like(-128, packed)
        return let(part(view(packed, dtype), 0, 4 * vectors))

    def _truncate(self, low: Expr, high: Expr) -> Expr:
        return shuffle([view(low, INT16), view(high, INT16)], range(0, 16, 2))

    def _saturate(self, low: Expr, high: Expr) -> Expr:
        return concatenate([self._call("sqxtn", "int16x4", half) for half in (low, high)])

    def lookup(self, table: Pointer, indices: Expr) -> Expr:
        registers = [(table + start).load(16) for start in range(0, 256, 16)]
        found = self._call("tbl4", "uint8x16", *registers[:4], indices)
        for quarter in range(1, 4):
            moved = indices ^ like(64 * quarter, indices)
            found = self._call("tbx4", "uint8x16", found, *registers[4 * quarter :][:4], moved)
        return found

    def nearest_between(self, value: Expr, lowest: Expr, highest: Expr) -> Expr:
        inside = lanewise("minnum", lanewise("maxnum", value, lowest), highest)
        return self._call("fcvtas", "int32x4", inside)

    def reciprocal(self, value: Expr) -> Expr:
        """A big core divides on a pipe that also multiplies, and blocks it for longer than this."""
        if self.in_order or lanes_of(value) % self.lanes:
            return super().reciprocal(value)
        registers = split(value, self.lanes)
        guesses = [self._call("frecpe", "float32x4", x) for x in registers]
        for _ in range(2):
            pairs = zip(registers, guesses, strict=True)
            guesses = [let(y * self._call("frecps", "float32x4", x, y)) for x, y in pairs]
        return let(concatenate(guesses))

    def at_least(self, value: Expr, bound: Expr) -> Expr:
        return let(lanewise("maximum", value, bound))

    def at_most(self, value: Expr, bound: Expr) -> Expr:
        return let(lanewise("minimum", value, bound))


def _in_order(sums: Expr) -> Expr:
    """LLVM's Armv7 scheduler hoists every load that it may, and 16 registers cannot hold them."""
    return let(view(opaque(view(sums, INT32), "w", pinned=True), dtype_of(sums)))


def _fused_multiply_add(sums: Expr, first: Expr, second: Expr) -> Expr:
    """Left to choose, LLVM multiplies and adds apart on Armv7, in twice the instructions."""
    return _in_order(lanewise("fma", first, second, sums))


class Neon32(Neon):
    """Armv7, with half the registers and other names for the same instructions."""

    registers = 16
    index_dtype = "int32"
    in_order = True

    _NAMES = {  # noqa: RUF012
        "sadalp": "vpadals",
        "smull": "vmulls",
        "sqdmulh": "vqdmulh",
        "sqrdmulh": "vqrdmulh",
        "sqxtn": "vqmovns",
        "sqxtun": "vqmovnsu",
        "srshl": "vrshifts",
        "sshl": "vshifts",
    }

    def _call(self, name: str, result: str, *arguments: Expr) -> Expr:
        return let(intrinsic(f"arm.neon.{self._NAMES[name]}", result, *arguments))

    def after_load(self, vector: Expr) -> Expr:
        # Merged with a widening, an unaligned load would go through the stack.
        size = dtype_of(vector).itemsize
        return opaque(vector, "w") if size < 4 and size * lanes_of(vector) in (8, 16) else vector

    def float_matrix_step(self) -> MatrixStep:
        # The fused multiply-add has no by-lane form here, so each input is spread as it loads.
        step = MatrixStep("vfma", _fused_multiply_add, FLOAT32, FLOAT32, 4, depth=1, run=1)
        return replace(step, spare_registers=1)

    def float_depthwise_step(self) -> DepthwiseStep:
        return replace(super().float_depthwise_step(), multiply_add=_fused_multiply_add)

    def wide_matrix_step(self) -> MatrixStep:
        return replace(super().wide_matrix_step(), run=4)

    def _add_product(self, sums: Expr, inputs: Expr, weights: Expr) -> Expr:
        return _in_order(super()._add_product(sums, inputs, weights))

    def _chain_step(self) -> ChainStep:
        return replace(super()._chain_step(), operands_in_register=2)

    def _link_bytes(self, rows: int, vectors: int) -> tuple[int, int]:
        return 8, 16

    def _add_neighbours(self, sums: Expr, halves: Expr) -> Expr:
        return self._call("sadalp", "int32x4", sums, halves)

    def _truncate(self, low: Expr, high: Expr) -> Expr:
        return cast(concatenate([low, high]), INT16)

    lookup = Isa.lookup
    nearest_between = Isa.nearest_between
    requantize = Isa.requantize
