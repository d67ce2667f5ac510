"""Reductions that several templates share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import tirx

from armlet.ir.bodies.statements import Variable, let
from armlet.lowering.kernels.common.indices import Index, loop, smaller
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.vectors import (
    Expr,
    cast,
    dtype_of,
    filled,
    lanes_of,
    part,
    shuffle,
    splat,
    view,
)
from armlet.lowering.kernels.cpu.builder import prefetch, tiles
from armlet.lowering.kernels.cpu.isa import Isa

ROWS_TOGETHER = 4
"""Their chains of operations overlap, and they share the steps across lanes."""

_ROWS_AHEAD = 8

_BYTES_IN_INT16 = 128
"""So many values of 8 bits, signed or not, add up within 16."""


def keep_larger(best: Expr, value: Expr) -> Expr:
    """As in the reference, NaN never wins."""
    return let(tirx.Select(value > best, value, best))


def keep_smaller(best: Expr, value: Expr) -> Expr:
    return let(tirx.Select(value < best, value, best))


def sum_dtype(pointer: Pointer) -> str:
    return "float32" if pointer.dtype.kind == "f" else "int32"


def sum_vectors(isa: Isa, first: Pointer, lanes: int, stride: int, count: Index, most: int) -> Expr:
    """The sum of `count` vectors, `stride` elements apart. `most` bounds `count`."""

    def add_up(start: Index, stop: Index, dtype: str) -> Expr:
        total = Variable(filled(0, dtype, lanes))
        with loop(start, stop) as number:
            if isa.in_order:
                prefetch(first + number * stride + _ROWS_AHEAD * stride)
            total.value += cast((first + number * stride).load(lanes), dtype)
        return total.value

    if first.dtype.itemsize > 1:
        return add_up(0, count, sum_dtype(first))
    if most <= _BYTES_IN_INT16:
        return cast(add_up(0, count, "int16"), "int32")
    total = Variable(filled(0, "int32", lanes))
    with loop(0, count, _BYTES_IN_INT16) as start:
        total.value += cast(
            add_up(start, smaller(start + _BYTES_IN_INT16, count), "int16"), "int32"
        )
    return total.value


def reduce_row(
    combine: Callable[[Expr, Expr], Expr],
    identity: Expr,
    values: Callable[[Index, int], Expr],
    length: int,
    lanes: int,
) -> Expr:
    """Combine `values(start, lanes)` over a whole row, from the scalar `identity`."""
    return reduce_rows(combine, identity, lambda _, *at: values(*at), 1, length, lanes)


def reduce_rows(
    combine: Callable[[Expr, Expr], Expr],
    identity: Expr,
    values: Callable[[int, Index, int], Expr],
    rows: int,
    length: int,
    lanes: int,
) -> Expr:
    """A lane for each row, from its `values(row, start, lanes)`. The rows share `lanes`."""
    return reduce_rows_as(combine, [identity], values, rows, length, lanes)[0]


def reduce_rows_as(
    combine: Callable[[Expr, Expr], Expr],
    identities: Sequence[Expr],
    values: Callable[[int, Index, int], Expr],
    rows: int,
    length: int,
    lanes: int,
) -> list[Expr]:
    """In one pass, `reduce_rows` of the values' bits as the type of each identity."""
    whole = _power_of_two(rows)
    lanes = max(min(lanes // whole, _power_of_two(length)), whole)
    running = [[Variable(splat(x, lanes)) for _ in range(rows)] for x in identities]
    for start, size in tiles(length, lanes):
        for row in range(rows):
            loaded = let(values(row, start, size))
            for identity, totals in zip(identities, running, strict=True):
                vector = view(loaded, dtype_of(identity))
                if size < lanes:
                    order = [min(k, size) for k in range(lanes)]
                    vector = shuffle([vector, splat(identity, size)], order)
                totals[row].value = combine(totals[row].value, vector)
    return [across_lanes(combine, [total.value for total in totals]) for totals in running]


def across_lanes(combine: Callable[[Expr, Expr], Expr], vectors: list[Expr]) -> Expr:
    """A lane for each vector. They have at least as many lanes as there are of them."""
    rows, whole = len(vectors), _power_of_two(len(vectors))

    def folded(vector: Expr) -> Expr:
        while (half := lanes_of(vector) // 2) >= whole:
            vector = let(combine(part(vector, 0, half), part(vector, half, half)))
        return vector

    vectors = list(map(folded, vectors))
    vectors += vectors[-1:] * (whole - rows)
    while len(vectors) > 1:  # Neighbouring lanes combine, and two vectors become one.
        pairs = (vectors[k : k + 2] for k in range(0, len(vectors), 2))
        vectors = [
            let(combine(*(let(shuffle(pair, range(k, 2 * whole, 2))) for k in range(2))))
            for pair in pairs
        ]
    return part(vectors[0], 0, rows)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
