"""Neon with its dot-product and int8 matrix extensions."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from armlet.ir.bodies.statements import let
from armlet.lowering.kernels.common.vectors import Expr, concatenate, dtype_of, part
from armlet.lowering.kernels.cpu.builder import instruction
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import (
    INT8,
    UINT8,
    DepthwiseStep,
    MatrixStep,
    Tile,
)
from armlet.lowering.kernels.cpu.isa.neon import Neon


class DotProduct(Neon):
    """Armv8.2 with sdot."""

    has_byte_dot_product = True

    def _dot(self, sums: Expr, inputs: Expr, weights: Expr) -> Expr:
        return self._call(
            "udot" if dtype_of(inputs) == UINT8 else "sdot", "int32x4", sums, weights, inputs
        )

    def integer_matrix_step(self, rows: int, run: int, unsigned: bool) -> MatrixStep:
        name, dtype = ("udot", UINT8) if unsigned else ("sdot", INT8)
        step = MatrixStep(name, self._dot, dtype, dtype, lanes=4, depth=4, run=self._run(dtype))
        return replace(step, spare_registers=1 + self.in_order, trip_instructions=self._trip)

    def integer_depthwise_step(self, lowest: int, highest: int) -> DepthwiseStep:
        if lowest < -128 or highest > 127:
            return self.wide_depthwise_step()
        return DepthwiseStep("sdot", self._dot, INT8, INT8, lanes=4, depth=4, vectors=2)


def _zip_halves(first: Expr, second: Expr, half: int) -> Expr:
    """The low halves of two registers, or their high halves."""
    # Given a shuffle, LLVM would join the low halves by a copy and an insert.
    return instruction(f"zip{half + 1} $0.2d, $1.2d, $2.2d", "=w,w,w", first, second)


@dataclass(frozen=True)
class _TwoByTwo(MatrixStep):
    """smmla. A register holds two rows of two channels, so a pair of rows shares its sums."""

    def registers(self, rows: int, vectors: int) -> int:
        return (rows + 1) // 2 * (2 * vectors + 1) + 4

    def arrange(self, values: np.ndarray) -> list[np.ndarray]:
        pairs = np.pad(values, (0, -len(values) % 4), "edge").reshape(-1, 2, 2)
        return [np.tile(pairs[:, half], 2).ravel() for half in range(2)]

    def end(self, tile: Tile) -> Tile:
        return [
            [_zip_halves(a, b, half) for a, b in zip(tile[row], tile[row + 1], strict=True)]
            for row in range(0, len(tile), 2)
            for half in range(2)
        ]

    def accumulate(
        self, tile: Tile, inputs: Callable[[int], Expr], weights: Callable[[int], Expr], step: int
    ) -> Tile:
        # All the rows stay in registers, so that the weights need not.
        pairs = [let(concatenate([inputs(k), inputs(k + 1)])) for k in range(0, len(tile), 2)]
        result = [list(row) for row in tile]
        for vector, half in itertools.product(range(len(tile[0])), range(2)):
            own = part(weights(vector), 16 * half, 16)
            for row, both in zip(result[half::2], pairs, strict=True):
                row[vector] = self.multiply_add(row[vector], both, own)
        return result


class Int8Matrix(DotProduct):
    """Armv8.6 with smmla."""

    def _multiply_matrices(self, sums: Expr, inputs: Expr, weights: Expr) -> Expr:
        return self._call(
            "ummla" if dtype_of(inputs) == UINT8 else "smmla", "int32x4", sums, inputs, weights
        )

    def integer_matrix_step(self, rows: int, run: int, unsigned: bool) -> MatrixStep:
        dot = super().integer_matrix_step(rows, run, unsigned)
        if rows < 2 or run <= 4:
            return dot
        name, dtype = "ummla" if unsigned else "smmla", dot.input_dtype
        step = _TwoByTwo(name, self._multiply_matrices, dtype, dtype, 4, depth=8, run=8)
        return replace(step, rows=2, spreading=0.5, dot=self._dot, trip_instructions=self._trip)
