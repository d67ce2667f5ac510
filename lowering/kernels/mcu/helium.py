"""Routines for Helium, the vector extension of the Cortex-M55 and M85."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from armlet.lowering.kernels.common.tiling import count_tiles
from armlet.lowering.kernels.mcu.assembly import Code, Cursor, Stream, parts, sweep
from armlet.lowering.kernels.mcu.filters import words
from armlet.lowering.kernels.mcu.lines import Line
from armlet.lowering.kernels.mcu.products import Products
from armlet.lowering.kernels.mcu.routines import Routines, Written

_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
"""vmladava adds to an even register. A load that widens takes its address from r0 to r7."""
_INPUTS, _CONSTANTS, _OUTPUT, _ZERO, _SPARE = ("r1", "r3"), "r5", "r7", "r9", "r11"
_LONG_SUMS = ("r0", "r3"), ("r2", "r11")
"""vmlaldava adds to an even register and an odd one."""
_REACH = range(-124, 125)

_EVEN_AND_ODD = np.array([[0, 2, 4, 6], [1, 3, 5, 7]])
"""The channels of two vectors of sums, which narrowing puts back in order."""


def _load(dtype: np.dtype, lanes: int) -> str:
    """Of so many elements, each widened to fill its lane."""
    return f"vldr{'bh'[dtype.itemsize - 1]}.{'u' if dtype.kind == 'u' else 's'}{128 // lanes}"


class HeliumRoutines(Routines):
    method = "helium"
    unroll = 20
    copy_unit = 16
    depthwise_block = 8

    @property
    def longest_line(self) -> int | None:
        """A pair of pixels leaves no registers for long sums or long mantissas."""
        return 1 if self.filters.need_64_bits or self.filters.low_words is not None else None

    # Requantizing.

    def _begin(self) -> tuple[Code, list[Cursor], Stream, Cursor]:
        code = Code()
        code(f"mov {_CONSTANTS}, r1", f"mov {_INPUTS[0]}, r0", f"mov {_OUTPUT}, r2")
        if (rescaling := self.filters.rescaling) and rescaling.zero_point:
            code.set(_ZERO, rescaling.zero_point % 2**16)
        inputs = [Cursor(code, register, _REACH, follows=True) for register in _INPUTS]
        stream = Stream(code, _CONSTANTS, _REACH, follows=True)
        return code, inputs, stream, Cursor(code, _OUTPUT, _REACH)

    def _scaling(self, channels: np.ndarray) -> np.ndarray:
        """Mantissas, shifts and any low words. Channels past the last are given any."""
        fixed = self.filters.fixed
        assert fixed is not None
        arrays = fixed.mantissas, -fixed.shifts, self.filters.low_words
        return words(*(x.take(channels, mode="clip") for x in arrays if x is not None))

    def _biases(self, channels: np.ndarray) -> np.ndarray:
        return words(self.filters.initial.take(channels, mode="clip"))

    def _scale(self, code: Code, sums: str, mantissas: str, shifts: str, spare: str) -> None:
        fixed = self.filters.fixed
        assert fixed is not None
        code(f"vq{'r' if fixed.rounds_product else ''}dmulh.s32 {sums}, {sums}, {mantissas}")
        if fixed.signed_ties:
            if not (always := fixed.shifts.all()):
                code(f"vand {spare}, {sums}, {shifts}")
            code(f"vshr.s32 {spare}, {sums if always else spare}, #31")
            code(f"vadd.i32 {sums}, {sums}, {spare}")
        code(f"vrshl.s32 {sums}, {sums}, {shifts}")

    def _scale_long(self, code: Code, sums: str, low_words: str, spare: str) -> None:
        """The high product is rounded, so the rest borrows one from it just if it is negative."""
        code(f"vldrw.u32 q0, {low_words}", f"vmulh.s32 q0, {sums}, q0")
        code(f"vmul.i32 {spare}, {sums}, q6", f"vhadd.s32 {spare}, {spare}, q0")
        code(f"vrmulh.s32 {sums}, {sums}, q6", f"vshr.s32 {spare}, {spare}, #31")
        code(f"vadd.i32 {sums}, {sums}, {spare}", f"vrshl.s32 {sums}, {sums}, q7")

    def _narrow(self, code: Code, first: str, second: str) -> None:
        """Leaves the stored values of both in turn, in the 16-bit lanes of the first."""
        rescaling, dtype = self.filters.rescaling, self.filters.output_dtype
        assert rescaling is not None
        code(f"vqmovnb.s32 {first}, {first}", f"vqmovnt.s32 {first}, {second}")
        if rescaling.zero_point:
            code(f"vqadd.s16 {first}, {first}, {_ZERO}")
        if dtype.itemsize == 1:
            code(f"vqmov{'u' if dtype.kind == 'u' else ''}nb.s16 {first}, {first}")
        bits = 8 * dtype.itemsize
        for name, limit in self.filters.limits():
            code.set(_SPARE, limit % 2**bits)
            code(f"vdup.{bits} {second}, {_SPARE}")
            code(f"v{name}.{'u' if dtype.kind == 'u' else 's'}{bits} {first}, {first}, {second}")

    def _store(self, code: Code, vector: str, lanes: int, count: int, address: str) -> None:
        """The first `count` lanes. Unless that is all of them, `_mask` must have come first."""
        name = f"vstr{'bh w'[self.filters.output_dtype.itemsize - 1]}"
        operands = f"{128 // lanes} {vector}, {address}"
        code(f"{name}.{operands}" if count >= lanes else f"vpst; {name}t.{operands}")

    def _mask(self, code: Code, lanes: int, count: int) -> None:
        if count % lanes:
            code.set(_SPARE, count % lanes)
            code(f"vctp.{128 // lanes} {_SPARE}")

    # Convolution.

    def _products(self, line: Line, unroll: int) -> Products:
        itemsize = self.filters.input_dtype.itemsize
        return Products(line.in_runs(), itemsize, (16, 8, 4)[itemsize - 1 :], unroll)

    def convolution_cycles(self, line: Line) -> float:
        steps, channels = self._products(line, 1).count, self.filters.channels
        if line.pixels == 1:
            return count_tiles(channels, 8) * (18 * steps + 45) + 50
        tile = max(14 * steps + 28, 16 * steps + 16)
        return count_tiles(channels, 4) * (count_tiles(line.pixels, 2) * tile + 45) + 70

    def convolution(self, line: Line, unroll: int) -> Written:
        """Each sum is a core register, which takes sixteen products at a time."""
        filters, (code, inputs, stream, target) = self.filters, self._begin()
        products = self._products(line, unroll)
        tiles, pixels = products.pixels(min(max(line.pixels, line.tiled_as or 1), 2))
        inputs, block = inputs[: len(pixels)], 8 // len(pixels)
        if len(pixels) > 1:
            code.add(_INPUTS[1], pixels[1] * line.stride, _INPUTS[0])
        corrections = (
            self._sum_pixels(code, products, inputs, tiles) if filters.weight_zero else None
        )
        constants, done = [], 0
        if filters.is_uniform:
            code(f"vldrw.u32 q6, {stream.take(16)}", f"vldrw.u32 q7, {stream.take(16)}")
            constants.append(self._scaling(np.arange(4)))
            if filters.low_words is not None:  # With no zero point, its register is free.
                code.add(_ZERO, stream.taken - stream.position, _CONSTANTS)
            stream.restart(len(constants[0]))
        is_scaled_apart = filters.fixed is not None and not filters.is_uniform
        write = self._one_pixel if len(pixels) == 1 else self._pairs_of_pixels

        for count, width in parts(filters.channels, block):
            if done:  # What is left over is little work, and may be slower for shorter code.
                products = self._products(line, max(unroll // 3, 1))
            self._mask(code, 4 if filters.fixed is None else block, width)
            with code.repeat(count, _SPARE, spilled=True):
                write(code, products, inputs, stream, target, width, corrections)
                stream.restart(stream.taken)
                target.restart(width * filters.output_dtype.itemsize)
                for cursor in inputs:
                    cursor.restart(0)
            for first in range(done, done + count * width, width):
                vectors = first + self._vectors(len(pixels))[: block // 4]
                if filters.need_64_bits:
                    constants += self._pack_long(products, first, width)
                    constants += [self._scaling(own) for own in vectors if is_scaled_apart]
                    continue
                order = first + np.array(self._order(len(pixels), width))
                weights = products.pack(filters.weights[order], filters.weight_zero).view(np.uint8)
                if len(pixels) > 1:
                    constants += [self._scaling(vectors[0])] if is_scaled_apart else []
                    constants += [weights, self._biases(vectors[0])]
                    continue
                constants.append(weights)
                for own in vectors:
                    constants.append(self._biases(own))
                    constants += [self._scaling(own)] if is_scaled_apart else []
            done += count * width
        return Written(code.finish("convolution"), np.concatenate(constants))

    def _vectors(self, pixels: int) -> np.ndarray:
        """The channel in each lane of a tile's two vectors."""
        if pixels > 1:
            return np.tile(np.arange(4), (2, 1))
        return np.arange(8).reshape(2, 4) if self.filters.fixed is None else _EVEN_AND_ODD

    def _order(self, pixels: int, width: int) -> list[int]:
        """Of a step's channels: as their sums are then moved into vectors, two at a time."""
        lanes = self._vectors(pixels)[:, [0, 2, 1, 3]].ravel().tolist()
        return [channel for channel in dict.fromkeys(lanes) if channel < width]

    def _multiply(
        self, code: Code, products: Products, inputs: list[Cursor], stream: Stream, width: int
    ) -> None:
        """One tile, whose sums end up in q4 and q5."""
        filters, pixels, started = self.filters, len(inputs), set[str]()
        sign, block = "u" if filters.input_dtype.kind == "u" else "s", 8 // pixels
        if not products.is_unrolled:
            started.update(_SUMS)
            code(*(f"mov {total}, #0" for total in _SUMS))
        for offset, lanes in products.walk(code, inputs, stream, _SPARE):
            for pixel, cursor in enumerate(inputs):
                code(f"{_load(filters.input_dtype, lanes)} q{pixel}, {cursor.at(offset)}")
            for channel in self._order(pixels, width):
                code(f"{_load(filters.weights.dtype, lanes)} q2, {stream.take(lanes)}")
                for pixel in range(pixels):
                    total = _SUMS[pixel * block + channel]
                    name = f"vmladav{'a' if total in started else ''}.{sign}{128 // lanes}"
                    code(f"{name} {total}, q{pixel}, q2")
                    started.add(total)
        for number, channels in enumerate(self._vectors(pixels)):
            own, q = [_SUMS[(pixels - 1) * number * 4 + x] for x in channels], f"q{4 + number}"
            code(*(f"vmov {q}[{k + 2}], {q}[{k}], {own[k]}, {own[k + 2]}" for k in range(2)))

    def _multiply_long(
        self, code: Code, products: Products, source: Cursor, stream: Stream, width: int
    ) -> None:
        """Two channels at a time, from their biases on. They are saturated on their way to q4
        and q5."""
        for first in range(0, width, 2):
            sums = [", ".join(pair) for pair in _LONG_SUMS[: width - first]]
            code(*(f"ldrd {total}, {stream.take(8)}" for total in sums))
            for offset, lanes in products.walk(code, [source], stream, "r4"):
                code(f"{_load(self.filters.input_dtype, lanes)} q0, {source.at(offset)}")
                for total in sums:
                    code(f"{_load(self.filters.weights.dtype, lanes)} q2, {stream.take(lanes)}")
                    code(f"vmlaldava.s{128 // lanes} {total}, q0, q2")
            for number, total in enumerate(sums):
                high = _LONG_SUMS[number][1]
                code(f"sqshll {total}, #32", f"vmov.32 q{4 + number}[{first // 2}], {high}")

    def _pack_long(self, products: Products, first: int, width: int) -> Iterator[np.ndarray]:
        for start in range(first, first + width, 2):
            own = slice(start, min(start + 2, first + width))
            yield self.filters.initial[own].astype("<i8").view(np.uint8)
            yield products.pack(self.filters.weights[own], 0).view(np.uint8)

    def _sum_pixels(self, code: Code, products: Products, inputs: list[Cursor], tiles: int) -> int:
        """What the weights' zero point takes off each pixel's sums. The result is where sp has it.

        Lanes that belong to no window meet the zero point as their weight, and so cancel too.
        """
        dtype, place = self.filters.input_dtype, code.reserve(tiles * len(inputs))
        sums = _SUMS[: len(inputs)]
        code.add("r4", place, "sp")
        code.set("r6", -self.filters.weight_zero)
        with code.repeat(tiles, "r8"):
            code(*(f"mov {total}, #0" for total in sums))
            for offset, lanes in products.walk(code, inputs, Stream(code, _CONSTANTS), _SPARE):
                for pixel, cursor in enumerate(inputs):
                    code(f"{_load(dtype, lanes)} q{pixel}, {cursor.at(offset)}")
                    name = f"vaddva.{'u' if dtype.kind == 'u' else 's'}{128 // lanes}"
                    code(f"{name} {sums[pixel]}, q{pixel}")
            for total in sums:
                code(f"mul {total}, {total}, r6", f"str {total}, [r4], #4")
            for cursor in inputs:
                cursor.restart(products.line.stride)
        for cursor in inputs:
            cursor.restart(-tiles * products.line.stride)
        code.label()  # No load of them may move up past here.
        return place

    def _one_pixel(
        self,
        code: Code,
        products: Products,
        inputs: list[Cursor],
        stream: Stream,
        target: Cursor,
        width: int,
        corrections: int | None,
    ) -> None:
        filters = self.filters
        if filters.need_64_bits:
            self._multiply_long(code, products, inputs[0], stream, width)
        else:
            self._multiply(code, products, inputs, stream, width)
        if corrections is not None:
            code(f"ldr r0, [sp, #{corrections}]", "vadd.i32 q4, q4, r0", "vadd.i32 q5, q5, r0")
        for sums, spare in (("q4", "q3"), ("q5", "q1")):
            if not filters.need_64_bits:
                code(f"vldrw.u32 {spare}, {stream.take(16)}", f"vadd.i32 {sums}, {sums}, {spare}")
            if filters.fixed is not None:
                if not filters.is_uniform:
                    code(f"vldrw.u32 q6, {stream.take(16)}", f"vldrw.u32 q7, {stream.take(16)}")
                if filters.low_words is None:
                    self._scale(code, sums, "q6", "q7", spare)
                else:
                    low_words = f"[{_ZERO}, #0]" if filters.is_uniform else stream.take(16)
                    self._scale_long(code, sums, low_words, spare)
        if filters.fixed is not None:
            self._narrow(code, "q4", "q5")
            self._store(code, "q4", 8, width, target.at(0))
            return
        for number in range(count_tiles(width, 4)):
            self._store(code, f"q{4 + number}", 4, width - 4 * number, target.at(16 * number))

    def _pairs_of_pixels(
        self,
        code: Code,
        products: Products,
        inputs: list[Cursor],
        stream: Stream,
        target: Cursor,
        width: int,
        corrections: int | None,
    ) -> None:
        """A tile is requantized between the multiplications of the next.

        The first trip has nothing to finish, and stores junk where the second stores its results.
        """
        filters, line, (tiles, pixels) = self.filters, products.line, products.pixels(2)
        if filters.fixed is not None and not filters.is_uniform:
            code(f"vldrw.u32 q6, {stream.take(16)}", f"vldrw.u32 q7, {stream.take(16)}")
            stream.restart(stream.taken)

        def finish() -> None:
            code("vadd.i32 q4, q4, q3", "vadd.i32 q5, q5, q3")
            if filters.fixed is not None:
                self._scale(code, "q4", "q6", "q7", "q3")
                self._scale(code, "q5", "q6", "q7", "q3")
                self._narrow(code, "q4", "q5")
                code("vshr.u32 q5, q4, #16")
            for vector, pixel in zip(("q4", "q5"), pixels, strict=True):
                self._store(code, vector, 4, width, target.at(pixel * line.pitch))

        slots = code.reserve(3)  # The next tile's output, the end of those, and its corrections.
        code.add("r0", tiles * line.pitch, _OUTPUT)
        code(f"strd {_OUTPUT}, r0, [sp, #{slots}]")
        if corrections is not None:
            code.add("r0", corrections, "sp")
            code(f"str r0, [sp, #{slots + 8}]")
        top = code.label()
        if tiles > 1:
            finish()
        self._multiply(code, products, inputs, stream, width)
        code(f"vldrw.u32 q3, {stream.take(16)}")
        if corrections is not None:
            code(
                f"ldr r4, [sp, #{slots + 8}]",
                "ldrd r6, r8, [r4], #8",
                f"str r4, [sp, #{slots + 8}]",
            )
            code("vadd.i32 q4, q4, r6", "vadd.i32 q5, q5, r8")
        if tiles > 1:
            stream.move(0)
            for cursor in inputs:
                cursor.move(line.stride)
                cursor.position = tiles * line.stride
            code(f"ldrd {_OUTPUT}, r4, [sp, #{slots}]")
            code.add("r0", line.pitch, _OUTPUT)
            code(f"str r0, [sp, #{slots}]", "cmp r0, r4", f"bne {top}")
        target.position = 0
        finish()
        target.position += (tiles - 1) * line.pitch

    # Depthwise convolution.

    def depthwise(self, line: Line, unroll: int) -> Written:
        """Eight channels of two neighbouring pixels at a time."""
        filters, (code, (source, _), stream, target) = self.filters, self._begin()
        centred, itemsize = filters.centred, filters.input_dtype.itemsize
        dtype = np.dtype("int8" if centred.min() >= -128 and centred.max() < 128 else "<i2")
        self._mask(code, 8, filters.channels)
        code(f"mov r4, {_CONSTANTS}")
        for count, pixels in parts(line.pixels, 2):
            with code.repeat(count, "r6"):
                done = 0
                for blocks, width in parts(filters.channels, 8):
                    if blocks > 1:
                        code.set("lr", blocks)
                        code("dls lr, lr")
                    top = code.label()
                    self._slide(code, line, source, stream, pixels, dtype, unroll)
                    self._finish_pixels(code, line, stream, target, pixels, width)
                    stream.restart(stream.taken)
                    if filters.channels > 8:
                        source.restart(8 * itemsize)
                        target.restart(8 * itemsize)
                        done += blocks * 8 * itemsize
                    if blocks > 1:
                        code(f"le lr, {top}")
                code(f"mov {_CONSTANTS}, r4")
                source.restart(pixels * line.stride - done)
                target.restart(pixels * line.pitch - done)

        constants = []
        for first in range(0, filters.channels, 8):
            taps = centred.take(first + np.arange(8), axis=0, mode="clip").T
            constants += [
                self._biases(first + _EVEN_AND_ODD),
                taps.astype(dtype).ravel().view("u1"),
            ]
            constants += [self._scaling(first + own) for own in _EVEN_AND_ODD]
        return Written(code.finish("depthwise"), np.concatenate(constants))

    def _slide(
        self,
        code: Code,
        line: Line,
        source: Cursor,
        stream: Stream,
        pixels: int,
        dtype: np.dtype,
        unroll: int,
    ) -> None:
        """Leaves each pixel's even and odd channels in two vectors, from q0 on."""
        (rows, row_step), (columns, column_step) = line.levels
        for half in range(2):
            code(f"vldrw.u32 q{half}, {stream.take(16)}")
            code(*([f"vldrw.u32 q{2 + half}, {stream.at(stream.taken - 16)}"] * (pixels - 1)))
        trips = rows if rows * columns > 1.5 * unroll else 1
        with sweep(code, trips, 0, row_step, [source], stream, _SPARE):
            held: Sequence[int] = ()
            for row, column in np.ndindex(rows // trips, columns):
                code(f"{_load(dtype, 8)} q4, {stream.take(8 * dtype.itemsize)}")
                for pixel in range(pixels):
                    at = row * row_step + column * column_step + pixel * line.stride
                    if at not in held:
                        code(f"{_load(self.filters.input_dtype, 8)} q5, {source.at(at)}")
                    held = (at,)
                    for half, product in enumerate(("q6", "q7")):
                        sums = f"q{2 * pixel + half}"
                        code(f"vmull{'bt'[half]}.s16 {product}, q5, q4")
                        code(f"vadd.i32 {sums}, {sums}, {product}")

    def _finish_pixels(
        self, code: Code, line: Line, stream: Stream, target: Cursor, pixels: int, width: int
    ) -> None:
        for half, (mantissas, shifts) in enumerate((("q4", "q5"), ("q4", "q6"))):
            code(*(f"vldrw.u32 {x}, {stream.take(16)}" for x in (mantissas, shifts)))
            for pixel in range(pixels):
                self._scale(code, f"q{2 * pixel + half}", mantissas, shifts, "q7")
        for pixel in range(pixels):
            self._narrow(code, f"q{2 * pixel}", f"q{2 * pixel + 1}")
            self._store(code, f"q{2 * pixel}", 8, width, target.at(pixel * line.pitch))
