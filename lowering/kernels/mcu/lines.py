"""Cuts a window layer into lines of output pixels, which are what a routine computes.

A routine knows no edges. Where there is padding, a band of rows is first copied between margins
that hold the zero point. Where a window's rows are too short for a load, they are then unfolded.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tvm import tirx

from armlet.ir.bodies.statements import otherwise, when
from armlet.lowering.kernels.common.geometry import Axis, Geometry
from armlet.lowering.kernels.common.indices import Index, index, loop, smaller
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.tiling import count_tiles, round_up
from armlet.lowering.kernels.mcu.copies import copy_routine, repeat_routine, unfold_routine

_WIDEST_LOAD = 16


@dataclass(frozen=True)
class Line:
    """What a routine is written for. Distances are in bytes."""

    pixels: int
    stride: int
    """From one pixel's window to the next's."""
    levels: tuple[tuple[int, int], ...]
    """For a window's rows and then its columns, how many there are and how far apart."""
    depth: int
    """Of one input pixel."""
    pitch: int
    """From one output pixel to the next."""
    has_slack: bool
    """Whether a load may run past the end of the input."""
    tiled_as: int | None = None
    """The pixels to choose a tile for, where it is to share its weights with a longer line."""

    def in_runs(self) -> Line:
        """With the levels that are contiguous made part of the depth."""
        levels, depth = [x for x in self.levels if x[0] > 1], self.depth
        while levels and levels[-1][1] == depth:
            depth *= levels.pop()[0]
        return replace(self, levels=tuple(levels), depth=depth)

    @property
    def starts(self) -> list[int]:
        """Of each `depth` bytes in a window."""
        each = (range(0, count * step, step) for count, step in self.levels)
        return list(map(sum, itertools.product(*each)))


def in_long_rows(geometry: Geometry) -> Geometry:
    """The same layer, with rows as long as they can be made."""
    if geometry.pointwise:
        return Geometry(1, Axis(1), Axis(geometry.pixels), geometry.channels)
    columns = geometry.columns
    if columns.padded_size == 1:
        return replace(geometry, rows=Axis(1), columns=geometry.rows)
    return geometry


@dataclass(frozen=True)
class Lines:
    geometry: Geometry
    """Its channels count bytes."""
    pitch: int
    pixels: int
    """In a line, unless it is unfolded. A row's last line may reach back into the one before."""
    band: int = 0
    """Output rows whose inputs are staged together. With zero, the input is read where it is."""
    unfolds: bool = False
    """If so, a band is one line, and divides the rows."""
    repeats: int = 1
    """How many times each element is staged. The geometry's channels count them all."""
    itemsize: int = 1

    @property
    def _source_depth(self) -> int:
        return self.geometry.channels // self.repeats

    @property
    def _row_bytes(self) -> int:
        return self.geometry.columns.padded_size * self.geometry.channels

    @property
    def window(self) -> Line:
        """Before any unfolding."""
        rows, columns, depth = self.geometry.rows, self.geometry.columns, self.geometry.channels
        levels = (
            (rows.taps, rows.dilation * self._row_bytes),
            (columns.taps, columns.dilation * depth),
        )
        return Line(self.pixels, columns.stride * depth, levels, depth, self.pitch, self.band > 0)

    @property
    def line(self) -> Line:
        window = self.window
        if not self.unfolds:
            return window
        size = window.depth * math.prod(count for count, _ in window.levels)
        return Line(self.band * self.geometry.columns.outputs, size, (), size, self.pitch, True)

    @property
    def _staged_bytes(self) -> int:
        return round_up(self.geometry.rows.reach(self.band) * self._row_bytes, 4)

    @property
    def staging_bytes(self) -> int:
        unfolded = self.line.pixels * self.line.stride * self.unfolds
        return self._staged_bytes + unfolded + _WIDEST_LOAD if self.band else 0

    @property
    def lead(self) -> int:
        """How far before the input the output must start, to overwrite only what has been read."""
        rows, columns, depth = self.geometry.rows, self.geometry.columns, self._source_depth
        events = []
        for image in {0, self.geometry.batch - 1}:
            for y in range(0, rows.outputs, self.band or 1):
                if self.band:
                    after = min(y + self.band, rows.outputs)
                    kept = min(max(after * rows.stride - rows.before, 0), rows.size)
                    spans = [(after * columns.outputs, kept * columns.size)]
                else:
                    written, read = (
                        y * columns.outputs + self.pixels,
                        y * rows.stride * columns.size,
                    )
                    spans = [(written + x, read + x * columns.stride) for x in self._firsts()]
                outputs, inputs = rows.outputs * columns.outputs, rows.size * columns.size
                events += [(image * outputs + a, image * inputs + b) for a, b in spans]
        return max(0, *(written * self.pitch - needed * depth for written, needed in events))

    def _firsts(self) -> list[int]:
        extent = self.geometry.columns.outputs
        return [min(x, extent - self.pixels) for x in range(0, extent, self.pixels)]

    def walk(
        self, source: Pointer, staging: Pointer | None, target: Pointer, zero: int, unit: int
    ) -> Iterator[tuple[Pointer, Pointer]]:
        """Loops over the lines, and gives each one's first window and first output."""
        rows, columns, depth = self.geometry.rows, self.geometry.columns, self._source_depth
        if staging and columns.padded:
            copy_routine(self._staged_bytes, unit, zero).call(staging)
        row_step, output_step = rows.stride * self._row_bytes, columns.outputs * self.pitch
        with loop(0, self.geometry.batch) as image:
            source += image * (rows.size * columns.size * depth)
            target += image * (rows.outputs * output_step)
            if staging is None:
                with loop(0, rows.outputs) as y:
                    yield from self._row(source + y * row_step, target + y * output_step)
                return
            with loop(0, rows.outputs, self.band) as top:
                self._stage(staging, source, top * rows.stride - rows.before, zero, unit)
                if self.unfolds:
                    yield self._unfold(staging), target + top * output_step
                    return
                is_even = rows.outputs % self.band == 0
                with loop(0, self.band if is_even else smaller(self.band, rows.outputs - top)) as y:
                    yield from self._row(staging + y * row_step, target + (top + y) * output_step)

    def _row(self, source: Pointer, target: Pointer) -> Iterator[tuple[Pointer, Pointer]]:
        extent = self.geometry.columns.outputs
        with loop(0, count_tiles(extent, self.pixels)) as number:
            x = number * self.pixels
            x = smaller(x, extent - self.pixels) if extent % self.pixels else x
            yield source + x * self.window.stride, target + x * self.pitch

    def _stage(self, staging: Pointer, image: Pointer, first: Index, zero: int, unit: int) -> None:
        rows, columns, depth = self.geometry.rows, self.geometry.columns, self.geometry.channels
        size = columns.size * depth
        with loop(0, rows.reach(self.band)) as number:
            place, row = staging + number * self._row_bytes + columns.before * depth, first + number
            inside = 0 <= row < rows.size if isinstance(row, int) else _within(row, rows.size)
            with when(inside):
                self._copy_row(place, image, row, unit)
            if rows.padded:
                with when(not inside) if isinstance(inside, bool) else otherwise():
                    copy_routine(size, unit, zero).call(place)

    def _copy_row(self, target: Pointer, image: Pointer, row: Index, unit: int) -> None:
        size = self.geometry.columns.size * self._source_depth
        source = image + row * size
        if self.repeats == 1:
            copy_routine(size, unit).call(target, source)
        else:
            repeat_routine(size // self.itemsize, self.itemsize, self.repeats).call(target, source)

    def _unfold(self, staging: Pointer) -> Pointer:
        window, count = self.window.in_runs(), self.geometry.columns.outputs
        unfolded = staging + self._staged_bytes
        with loop(0, self.band) as y:
            unfold_routine(count, window.stride, window.starts, window.depth).call(
                unfolded + y * (count * self.line.stride),
                staging + y * (self.geometry.rows.stride * self._row_bytes),
            )
        return unfolded


def _within(row: Index, size: int) -> Index:
    return tirx.all(index(row) >= 0, index(row) < size)
