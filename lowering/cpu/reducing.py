"""Reductions that several templates share."""

from __future__ import annotations

from collections.abc import Callable

from armlet.lowering.cpu.builder import Index, Pointer, Variable, let, loop, smaller, tiles
from armlet.lowering.cpu.vectors import Expr, cast, filled, lanes_of, part

_BYTES_IN_INT16 = 128
"""So many values of 8 bits, signed or not, add up within 16."""


def sum_dtype(pointer: Pointer) -> str:
    return "float32" if pointer.dtype.kind == "f" else "int32"


def sum_vectors(first: Pointer, lanes: int, stride: int, count: Index, most: int) -> Expr:
    """The sum of `count` vectors, `stride` elements apart. `most` bounds `count`."""

    def add_up(start: Index, stop: Index, dtype: str) -> Expr:
        total = Variable(filled(0, dtype, lanes))
        with loop(start, stop) as number:
            total.value += cast((first + number * stride).load(lanes), dtype)
        return total.value

    if first.dtype.kind == "f":
        return add_up(0, count, "float32")
    if most <= _BYTES_IN_INT16:
        return cast(add_up(0, count, "int16"), "int32")
    total = Variable(filled(0, "int32", lanes))
    with loop(0, count, _BYTES_IN_INT16) as start:
        total.value += cast(
            add_up(start, smaller(start + _BYTES_IN_INT16, count), "int16"), "int32"
        )
    return total.value


def across_lanes(combine: Callable[[Expr, Expr], Expr], vector: Expr) -> Expr:
    lanes, vector = lanes_of(vector), let(vector)
    if lanes == 1:
        return vector
    half = lanes // 2
    result = across_lanes(combine, combine(part(vector, 0, half), part(vector, half, half)))
    return let(combine(result, part(vector, lanes - 1, 1))) if lanes % 2 else result


def reduce_row(
    combine: Callable[[Expr, Expr], Expr],
    identity: Callable[[int], Expr],
    values: Callable[[Index, int], Expr],
    length: int,
    lanes: int,
) -> Expr:
    """Combine `values(start, lanes)` over a whole row, down to one scalar."""
    whole, results = length - length % lanes, []
    if whole:
        running = Variable(identity(lanes))
        for start, _ in tiles(whole, lanes):
            running.value = combine(running.value, values(start, lanes))
        results.append(across_lanes(combine, running.value))
    if whole < length:
        results.append(across_lanes(combine, values(whole, length - whole)))
    return let(combine(*results)) if len(results) > 1 else results[0]
