"""Routines that copy and fill bytes at any alignment. They take the target, then the source."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tvm import tirx

from armlet.ir.bodies.statements import emit
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.tiling import count_tiles
from armlet.lowering.kernels.mcu.assembly import Code, Cursor, Routine, parts

_MOVES = {
    16: ("vldrb.u8", "vstrb.8", ("q0", "q1", "q2", "q3")),
    4: ("ldr", "str", ("r2", "r3", "r4", "r5")),
    1: ("ldrb", "strb", ("r2", "r3", "r4", "r5")),
}
_IN_A_TRIP = 8


class _LibraryCall(NamedTuple):
    size: int
    fill: int | None

    def call(self, *pointers: Pointer) -> None:
        name, byte = ("memcpy", []) if self.fill is None else ("memset", [self.fill % 256])
        operands = *(x.address() for x in pointers), *byte, self.size
        emit(tirx.Evaluate(tirx.call_extern(pointers[0].address().ty, name, *operands)))


def copy_routine(size: int, unit: int, fill: int | None = None) -> Routine | _LibraryCall:
    """`unit` is the core's widest move, or zero if its moves must be aligned.

    Given a byte to `fill` with, it has no source.
    """
    if not unit:
        return _LibraryCall(size, fill)
    code, unit = Code(), next(x for x in _MOVES if x <= min(size, unit))
    target, source = (Cursor(code, x, range(-127, 128)) for x in ("r0", "r1"))
    if fill is not None and unit == 16:
        code(f"vmov.i8 q0, #{fill % 256}")
    elif fill is not None:
        code.set("r2", fill % 256 * 0x01010101)

    def move(offsets: Sequence[int]) -> None:
        if fill is None:
            _move(code, unit, target, source, [(x, x) for x in offsets])
            return
        for offset in offsets:
            code(f"{_MOVES[unit][1]} {_MOVES[unit][2][0]}, {target.at(offset)}")

    trips, rest = divmod(size, trip := _IN_A_TRIP * unit)
    if trips:
        with code.repeat(trips, "r12"):
            move(range(0, trip, unit))
            for cursor in (target, source) if fill is None else (target,):
                cursor.restart(trip)
    move([min(offset, rest - unit) for offset in range(0, rest, unit)])
    return code.finish("copy" if fill is None else "fill")


def repeat_routine(count: int, itemsize: int, times: int) -> Routine:
    """Writes each of `count` elements so many times, which is at least twice."""
    code, size = Code(), itemsize * times
    code.set("r12", 0xFFFFFFFF // (256**itemsize - 1))
    target, source = Cursor(code, "r0"), Cursor(code, "r1")
    load, width = f"ldr{'bh'[itemsize - 1]}", 4 if size >= 4 else 2
    for trips, each in parts(count, count_tiles(_IN_A_TRIP, count_tiles(size, 4))):
        with code.repeat(trips, "r3"):
            for number in range(each):
                code(f"{load} r2, {source.at(number * itemsize)}", "mul r2, r2, r12")
                for at in range(0, size, width):  # The last may reach back.
                    place = target.at(number * size + min(at, size - width))
                    code(f"str{'h' * (width == 2)} r2, {place}")
            source.restart(each * itemsize)
            target.restart(each * size)
    return code.finish("repeat")


def unfold_routine(pixels: int, stride: int, starts: Sequence[int], run: int) -> Routine:
    """Lays the runs of each pixel's window end to end. It reads and writes whole words."""
    code = Code()
    target, source = Cursor(code, "r0"), Cursor(code, "r1")
    words = itertools.product(enumerate(starts), range(0, run, 4))
    with code.repeat(pixels, "r12"):
        _move(code, 4, target, source, [(k * run + at, start + at) for (k, start), at in words])
        target.restart(len(starts) * run)
        source.restart(stride)
    return code.finish("unfold")


def _move(
    code: Code, unit: int, target: Cursor, source: Cursor, offsets: Sequence[tuple[int, int]]
) -> None:
    """Loads that follow each other take one cycle each, where a lone one takes two."""
    load, store, registers = _MOVES[unit]
    for first in range(0, len(offsets), len(registers)):
        batch = list(zip(registers, offsets[first:], strict=False))
        for register, (_, offset) in batch:
            code(f"{load} {register}, {source.at(offset)}")
        for register, (offset, _) in batch:
            code(f"{store} {register}, {target.at(offset)}")
