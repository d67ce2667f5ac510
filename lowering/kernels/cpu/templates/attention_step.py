"""Attention for a few queries, such as a decoder's step: it is bound by reading the cache.

The heads of a group share each load of a key or a value. Those are read along whichever axis is
contiguous, so a product is either a sum across lanes or a sum of whole vectors.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from tvm import tirx

from armlet.ir.bodies.statements import Variable, let, repeat_while
from armlet.lowering.fused_layers import HIDDEN
from armlet.lowering.kernels.common.indices import Index, index, loop
from armlet.lowering.kernels.common.memory import Arguments, Pointer
from armlet.lowering.kernels.common.template import Knobs
from armlet.lowering.kernels.common.tiling import count_tiles, round_up
from armlet.lowering.kernels.common.vectors import (
    Expr,
    cast,
    filled,
    lanes_of,
    like,
    part,
    shuffle,
    splat,
    view,
    zero_extended,
)
from armlet.lowering.kernels.cpu.attending import LOWEST, Attending, Operands
from armlet.lowering.kernels.cpu.builder import prefetch, prefetch_lines, scratch, task_range, tiles
from armlet.lowering.kernels.cpu.outer_products import OuterProducts
from armlet.lowering.kernels.cpu.reducing import across_lanes, reduce_row
from armlet.lowering.kernels.cpu.tasks import Columns
from armlet.lowering.kernels.cpu.template import CpuTemplate, Work

_TOGETHER = 4
"""Sums across lanes that share their steps."""

_CACHE_LINE = 16
"""Floats."""

_LINES_AHEAD = 16
"""Keys, or in a transposed cache its rows, that are prefetched."""

Pieces = Iterable[tuple[Index, int]]
"""The start and size of each part of the axis that is summed."""


class StepKnobs(Knobs):
    pass


class AttentionStepTemplate(Attending[StepKnobs]):
    name = "attention step"

    def default_knobs(self) -> StepKnobs:
        return StepKnobs()

    def emit(self, knobs: StepKnobs, arguments: Arguments) -> Work:
        layer, together = self.layer, list[int]()
        for axis in reversed(layer.sharing_axes):
            if math.prod(layer.rows[k] for k in (axis, *together)) <= self.isa.registers // 4:
                together.insert(0, axis)
        tasks = math.prod(layer.rows) // math.prod(layer.rows[axis] for axis in together)
        loops = partial(self._loops, together, self.operands(arguments))
        return Work(tasks, layer.multiply_adds(self.node.types) / self.isa.lanes, loops)

    def _loops(self, together: list[int], operands: Operands) -> None:
        layer, lanes = self.layer, self.isa.lanes
        count = math.prod(layer.rows[axis] for axis in together)
        vectors = 1 << min((self.isa.registers * 3 // 4 // count).bit_length() - 1, 3)
        granule = max(_CACHE_LINE, 0 if layer.key.strides[-1] == 1 else lanes * min(vectors, 4))
        scores = [scratch("float32", round_up(layer.keys, granule)) for _ in range(count)]
        others = [axis for axis in range(len(layer.rows)) if axis not in together]
        with loop(*task_range()) as task:
            first = self.moved(operands, others, task)
            rows = [self.moved(first, together, number) for number in range(count)]
            keys = partial(Columns, *self.keys_in_use(rows, granule), layer.keys)
            self._score(rows, scores, keys, granule)
            inverses = [
                self._softmax(*pair, keys(lanes)) for pair in zip(rows, scores, strict=True)
            ]
            for element, sums in self._weigh(first.value, scores, keys, vectors * lanes):
                for row, inverse, total in zip(rows, inverses, sums, strict=True):
                    spread = splat(inverse, lanes_of(total))
                    (row.result + element).store(self.normalized(total, spread))

    def _score(
        self,
        rows: list[Operands],
        scores: list[Pointer],
        keys: Callable[[int], Columns],
        granule: int,
    ) -> None:
        depth, (key_stride, stride) = self.layer.depth, self.layer.key.strides[-2:]
        queries, first = [row.query for row in rows], rows[0].key
        for key, count in keys(_TOGETHER if stride == 1 else granule).blocks():
            own = first + key * key_stride
            if stride == 1:
                found = [self._dots(queries, own, key_stride, count, tiles(depth, _CACHE_LINE))]
            else:
                found = self._blends(queries, own, stride, count, tiles(depth, 1))
            for number, sums in enumerate(found):
                for row, total in zip(scores, sums, strict=True):
                    (row + key + number * self.isa.lanes).store(total * like(self.scale, total))

    def _softmax(self, row: Operands, scores: Pointer, keys: Columns) -> Expr:
        """Leaves the weights in place of the scores, and gives the inverse of their total."""
        lanes = self.isa.lanes
        peaks = Variable(filled(LOWEST, "float32", lanes))
        for key, count in keys.blocks():
            own = self.capped((scores + key).load(count))
            if row.mask:
                own = self.masked(own, (row.mask + key).load(count))
            own = shuffle([own, like(-math.inf, own)], [min(k, count) for k in range(lanes)])
            (scores + key).store(own)
            peaks.value = self.isa.at_least(own, peaks.value)
        peak = let(splat(across_lanes(self.isa.at_least, [peaks.value]), lanes))
        totals = Variable(filled(0, "float32", lanes))
        with loop(keys.start, keys.clipped_stop, lanes) as key:
            (scores + key).store(weights := self.weights((scores + key).load(lanes), peak))
            totals.value += weights
        total = let(across_lanes(operator.add, [totals.value]))
        return let(like(1, total) / total)

    def _weigh(
        self, values: Pointer, weights: list[Pointer], keys: Callable[[int], Columns], block: int
    ) -> Iterator[tuple[Index, list[Expr]]]:
        """Some elements of each row's sum of values, and where they start."""
        width, lanes = self.layer.width, self.isa.lanes
        key_stride, stride = self.layer.value.strides[-2:]
        for element, count in tiles(width, block if stride == 1 else _TOGETHER):
            own = values + element * stride
            if stride == 1:
                found = self._blends(weights, own, key_stride, count, keys(1).blocks())
            else:
                found = [self._dots(weights, own, stride, count, keys(_CACHE_LINE).blocks())]
            yield from ((element + k * lanes, sums) for k, sums in enumerate(found))

    def _dots(
        self, rows: Sequence[Pointer], lines: Pointer, pitch: int, count: int, pieces: Pieces
    ) -> list[Expr]:
        """For each row, its products with `count` lines."""
        lanes, sums = self.isa.lanes, OuterProducts(self.zeros(len(rows), count))

        def load(pointers: Sequence[Pointer], size: int, step: int, number: int) -> Expr:
            own = (pointers[number] + step * lanes).load(min(lanes, size - step * lanes))
            return zero_extended(own, lanes)

        for at, size in pieces:
            first = lines + at
            sides = [row + at for row in rows], [first + number * pitch for number in range(count)]
            left, right = (partial(load, side, size) for side in sides)
            steps = range(count_tiles(size, lanes))
            sums.add(self.step.multiply_add, left, right, steps, by_rows=True)
            for line in sides[1]:
                prefetch(line + _LINES_AHEAD * pitch)
        return [let(across_lanes(operator.add, row)) for row in sums.tile]

    def _blends(
        self,
        rows: Sequence[Pointer],
        lines: Pointer,
        pitch: int,
        count: int,
        pieces: Pieces,
    ) -> list[list[Expr]]:
        """By vector and row: the sum of the lines' first `count` elements, weighed by the row's."""
        lanes = self.isa.lanes
        sizes = [min(lanes, count - start) for start in range(0, count, lanes)]
        sums = OuterProducts(self.zeros(len(rows), count_tiles(count, lanes)))

        def weight(at: Index, _: int, row: int) -> Expr:
            return splat((rows[row] + at).load(), lanes)

        def vector(line: Pointer, _: int, number: int) -> Expr:
            return zero_extended((line + number * lanes).load(sizes[number]), lanes)

        for at, _ in pieces:
            line = lines + at * pitch
            operands = partial(weight, at), partial(vector, line)
            sums.add(self.step.multiply_add, *operands, range(1), by_rows=False)
            prefetch_lines(line + _LINES_AHEAD * pitch, count)
        tile = sums.tile
        return [[part(row[k], 0, size) for row in tile] for k, size in enumerate(sizes)]


class MaskSpansTemplate(CpuTemplate[StepKnobs]):
    """Goes in from each end of a row: by whole lines while it can, and then key by key."""

    name = "mask spans"

    def default_knobs(self) -> StepKnobs:
        return StepKnobs()

    def emit(self, knobs: StepKnobs, arguments: Arguments) -> Work:
        rows, keys = self.node.inputs[0].type.shape
        pointers = arguments.tensor(self.node.inputs[0]), arguments.tensor(self.node.output)
        return Work(rows, rows * keys / self.isa.lanes, partial(self._loops, keys, *pointers))

    def _loops(self, keys: int, mask: Pointer, spans: Pointer) -> None:
        with loop(*task_range()) as row:
            hidden = [self._hidden(mask + row * keys, keys, from_end) for from_end in (False, True)]
            for number, (end, whole) in enumerate(((hidden[0], 0), (keys - hidden[1], keys))):
                bound = tirx.Select(hidden[0] < keys, end, index(whole))
                (spans + 2 * row + number).store(cast(bound, "int32"))

    def _hidden(self, row: Pointer, keys: int, from_end: bool) -> Expr:
        """How many keys in a row are."""
        count = Variable(index(0))

        def goes_on(size: int) -> Expr:
            at = let(tirx.min(count.value, keys - size))
            first = row + (keys - size - at if from_end else at)

            def shown(start: Index, lanes: int) -> Expr:
                values = (first + start).load(lanes)
                ones = view(like(1, values), "int32")
                return tirx.Select(values <= like(HIDDEN, values), like(0, ones), ones)

            any_shown = reduce_row(operator.or_, filled(0, "int32", 1), shown, size, size)
            return tirx.all(count.value + size <= keys, tirx.EQ(any_shown, 0))

        for size in (size for size in (64, 8, 1) if size <= keys):
            with repeat_while(partial(goes_on, size)):
                count.value += size
        return count.value
