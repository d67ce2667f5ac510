"""Turns the weights of a panel into what a step multiplies: in registers, or once into scratch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from armlet.ir.bodies.statements import let
from armlet.lowering.kernels.common.indices import Index, loop
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.vectors import Expr, cast, like, part, shuffle, view
from armlet.lowering.kernels.cpu.builder import instruction, pin, scratch
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import INT8, MatrixStep
from armlet.lowering.kernels.cpu.outer_products import Operand
from armlet.lowering.panels import LIFT, OCTET, WORD, Panels

BOOST = 16
"""A high nibble counts so many times in its byte."""


@dataclass(frozen=True)
class Stored:
    """A tile's columns are vectors of channels, or half vectors for a step that takes two rows."""

    step: MatrixStep
    panels: Panels
    block: int
    """Zero if there are no scales."""
    mixed: bool
    """Whether whole bytes stand in for their high nibbles, which then need no unpacking at all.
    The low nibbles' products are taken off their sums later."""
    values: Pointer
    scales: Pointer | None = None
    zero_points: Pointer | None = None

    @property
    def blocks(self) -> int:
        return self.panels.length // self.block if self.block else 0

    def panel(self, channel: Index) -> Stored:
        """That which starts with the channel."""
        values = self.values + channel * (self.panels.size // self.panels.width)
        return self._moved(values, channel * self.blocks)

    def from_channel(self, channel: Index) -> Stored:
        each = WORD * self.panels.pitch // self.panels.width if self.panels.in_words else 1
        moved = self._moved(self.values + channel * each, channel)
        return replace(moved, values=pin(moved.values))

    def _moved(self, values: Pointer, offset: Index) -> Stored:
        scales, zero_points = (x and x + offset for x in (self.scales, self.zero_points))
        return replace(self, values=values, scales=scales, zero_points=zero_points)

    def _number(self, numbers: Pointer, block: Index, vector: int) -> Expr:
        lanes = self.step.lanes
        return (numbers + block * self.panels.width + vector * lanes).load(lanes)

    def factors(self, block: Index) -> Callable[[int], Expr]:
        """The block's scales, as they go with each column's sums."""

        @cache
        def scales(vector: int) -> Expr:
            assert self.scales is not None
            return let(cast(self._number(self.scales, block, vector), "float32"))

        if self.step.rows == 1:
            return scales
        return cache(lambda k: let(shuffle([scales(k // 2)], [k % 2 * 2, k % 2 * 2 + 1] * 2)))

    def columns(self, block: Index, at: Index) -> Operand:
        """For the steps from `at` on, which is a multiple of `OCTET`."""
        panels, lanes = self.panels, self.step.lanes
        first, each = self.values + at * panels.pitch, WORD if panels.in_words else 1

        @cache
        def loaded(number: int, vector: int) -> Expr:
            return (first + (number * panels.pitch + vector * lanes) * each).load(lanes * each)

        @cache
        def zero(vector: int) -> Expr | None:
            return self.zero_points and self._number(self.zero_points, block, vector)

        if not panels.in_words:
            return lambda number, vector: let(cast(loaded(number, vector), "float32"))
        return (self._floats if self.step.depth == 1 else self._integers)(loaded, zero)

    def _floats(self, words: Operand, zero: Callable[[int], Expr | None]) -> Operand:
        bits = 4 if self.panels.in_nibbles else 8

        @cache
        def signed(word: int, stored: int) -> Expr:
            own = view(words(word, stored), "uint32")
            return let(own ^ like(LIFT * 0x01010101, own)) if self.panels.in_nibbles else own

        def column(number: int, vector: int) -> Expr:
            (word, place), (stored, half) = divmod(number, WORD), divmod(vector, 8 // bits)
            own, top = signed(word, stored), 8 * place + bits * (half + 1)
            raised = let(view(own << like(32 - top, own), "int32"))
            value = raised >> like(32 - bits, raised)
            if (offset := zero(vector)) is not None:
                value -= cast(offset, "int32")
            return let(cast(value, "float32"))

        return column

    def _integers(self, words: Operand, zero: Callable[[int], Expr | None]) -> Operand:
        step, lanes = self.step, self.step.lanes

        @cache
        def quad(number: int, vector: int) -> Expr:
            """Four values of each channel."""
            if not self.panels.in_nibbles:
                return words(number, vector)
            both = words(number, vector // 2)
            values = both if vector % 2 else let(both & like(BOOST - 1, both))
            if self.mixed:
                return values
            values = let(values >> like(4, both) if vector % 2 else values - like(LIFT, both))
            if (offset := zero(vector)) is None:
                return values
            return let(values - shuffle([offset], [lane // WORD for lane in range(WORD * lanes)]))

        def octets(number: int, column: int) -> Expr:
            # Given a shuffle, LLVM would store it with `st2`, which is slower.
            quads = (quad(2 * number + k, column // 2) for k in range(2))
            return instruction(f"zip{column % 2 + 1} $0.4s, $1.4s, $2.4s", "=w,w,w", *quads)

        @cache
        def two_vectors(number: int, first: int) -> Expr:
            quads = [view(quad(number // 2, first + k), "int16") for k in range(2)]
            return let(view(shuffle(quads, range(number % 2, 4 * lanes, 2)), INT8))

        def pairs(number: int, column: int) -> Expr:
            own = part(two_vectors(number, column & ~1), column % 2 * 2 * lanes, 2 * lanes)
            return let(cast(own, step.input_dtype))

        by_depth: dict[int, Operand] = {2: pairs, WORD: quad, OCTET: octets}
        return by_depth[step.depth]


@dataclass(frozen=True)
class Staged:
    """A panel that many rows are to meet. Floats are stored with their scales.

    The sums of integers run on from block to block, so a block's factor is its scale less the next.
    """

    step: MatrixStep
    width: int
    length: int
    block: int
    values: Pointer
    differences: Pointer | None

    @classmethod
    def allocate(cls, source: Stored) -> Staged:
        step, width, length = source.step, source.panels.width, source.panels.length
        dtype = step.input_dtype if step.input_dtype.itemsize > 1 else INT8
        block = source.block if step.depth > 1 else 0
        differences = scratch("float32", source.blocks * width * step.rows) if block else None
        return cls(step, width, length, block, scratch(dtype, width * length), differences)

    @property
    def _columns(self) -> range:
        return range(self.width // self.step.lanes * self.step.rows)

    def _place(self, at: Index, number: int, column: int) -> tuple[Pointer, int]:
        size = self.step.lanes * self.step.depth // self.step.rows
        offset = number * self.step.depth * self.width + column * size
        return self.values + at * self.width + offset, size

    def _difference(self, block: Index, column: int) -> Pointer:
        assert self.differences is not None
        return self.differences + block * (self.width * self.step.rows) + column * self.step.lanes

    def fill(self, source: Stored) -> None:
        length = source.block or self.length
        with loop(0, source.blocks or 1) as block:
            factors = source.factors(block)
            scales = [factors(k) for k in self._columns] if source.block and not self.block else []
            with loop(0, length, OCTET) as start:
                columns = source.columns(block, at := block * length + start)
                for column in self._columns:
                    for number in range(OCTET // self.step.depth):
                        value = columns(number, column)
                        value = value * scales[column] if scales else value
                        self._place(at, number, column)[0].store(value)
        if self.differences:
            with loop(0, source.blocks - 1) as block:
                own, following = source.factors(block), source.factors(block + 1)
                for column in self._columns:
                    self._difference(block, column).store(own(column) - following(column))
            last = source.factors(source.blocks - 1)
            for column in self._columns:
                self._difference(source.blocks - 1, column).store(last(column))

    def from_channel(self, channel: Index) -> Staged:
        differences = self.differences and self.differences + channel * self.step.rows
        return replace(
            self, values=self.values + channel * self.step.depth, differences=differences
        )

    def factors(self, block: Index) -> Callable[[int], Expr]:
        return cache(lambda column: self._difference(block, column).load(self.step.lanes))

    def columns(self, block: Index, at: Index) -> Operand:
        return lambda number, column: Pointer.load(*self._place(at, number, column))
