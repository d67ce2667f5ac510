"""Routines for the DSP extension, whose smlad multiplies two pairs of 16-bit numbers.

A word holds four bytes, and the usual way widens them with two instructions. For int8 there is a
way with one. Let a half of the input hold the bytes x and y, low and high, with weights a and b.
Store the weights as the number W = 256a + b, whose low byte is b. Flipping the low seven bits of
the input's half gives E = 256y + 127 - x. Then

    W x + b E = 256 (a x + b y) + 127 b

so W is multiplied as it is loaded, and widened in its own register. The registers that this saves
make a tile of six sums, at one cycle a product. The sums must fit 24 bits.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armlet.lowering.kernels.common.tiling import count_tiles
from armlet.lowering.kernels.mcu.assembly import Code, Cursor, Stream, parts, sweep
from armlet.lowering.kernels.mcu.filters import words
from armlet.lowering.kernels.mcu.lines import Line
from armlet.lowering.kernels.mcu.products import Products
from armlet.lowering.kernels.mcu.routines import Written
from armlet.lowering.kernels.mcu.word_scaling import ScalarRoutines

_FREE = (*(f"r{number}" for number in range(2, 13)), "lr")
"""Beside r0 for the input and r1 for the constants. Loads into the first six are shorter."""

_LOADS = {"int8": "ldrsb", "uint8": "ldrb", "int16": "ldrsh"}
_STORES = {1: "strb", 2: "strh", 4: "str"}


class DspRoutines(ScalarRoutines):
    method = "smlad"
    unroll = 12
    copy_unit = 4
    depthwise_block = 1

    # Requantizing.

    def _requantize(self, code: Code, total: str, scaling: Sequence[str], spare: str) -> None:
        """From a doubled sum to the stored value, in its own register."""
        fixed, dtype, (factor, addend, shift) = (
            self.filters.fixed,
            self.filters.output_dtype,
            scaling,
        )
        assert fixed is not None
        if fixed.signed_ties:
            code(f"add {spare}, {addend}, {total}, asr #31")
            addend = spare
        code(
            f"{'smmlar' if fixed.rounds_product else 'smmla'} {total}, {total}, {factor}, {addend}",
            f"asr {total}, {total}, {shift}",
            f"{'usat' if dtype.kind == 'u' else 'ssat'} {total}, #{8 * dtype.itemsize}, {total}",
        )
        self._clamp(code, total, spare)

    def _clamp(self, code: Code, total: str, spare: str) -> None:
        for name, limit in self.filters.limits():
            code.set(spare, limit)
            beyond = "lt" if name == "max" else "gt"
            code(f"cmp {total}, {spare}", f"it {beyond}", f"mov{beyond} {total}, {spare}")

    # Convolution.

    @functools.cached_property
    def _multiplies_unwidened(self) -> bool:
        """Whether the module's method applies."""
        sizes = np.abs(self.filters.centred)
        fits = sizes.max() < 128 and sizes.sum(axis=1).max() * (2**15 + 127) < 2**31
        return self.filters.input_dtype == np.int8 and bool(fits)

    def _products(self, line: Line, unroll: int) -> Products:
        return Products(line.in_runs(), self.filters.input_dtype.itemsize, (4,), unroll)

    def _tile(self, line: Line) -> tuple[float, int, int]:
        """The cycles of the best for a line, and its pixels and channels."""
        steps, unwidened = self._products(line, 1).count, self._multiplies_unwidened

        def cycles(pixels: int, block: int) -> float:
            def of_tile(channels: int) -> int:
                step = 2 * pixels * channels + 3 * pixels + (2 if unwidened else 3) * channels + 1
                return steps * step + 5 * pixels * channels + 5 * channels + 14

            blocks = parts(self.filters.channels, block)
            # Channels that are left over need code of their own.
            each = sum(count * of_tile(width) for count, width in blocks) * 1.02 ** len(blocks)
            return count_tiles(line.pixels, pixels) * each

        tiles = ((1, 4), (2, 2), *([(1, 5), (2, 3), (3, 2)] if unwidened else []))
        return min((cycles(*tile), *tile) for tile in tiles if tile[0] <= line.pixels)

    def convolution_cycles(self, line: Line) -> float:
        return self._tile(line)[0] + 60

    def convolution(self, line: Line, unroll: int) -> Written:
        filters, code, table = self.filters, Code(), self.scaling
        assert table is not None
        products = self._products(line, unroll)
        _, together, block = self._tile(replace(line, pixels=line.tiled_as or line.pixels))
        tiles, pixels = products.pixels(min(together, line.pixels))
        source, stream = Cursor(code, "r0"), Stream(code, "r1")
        shared = filters.is_uniform and bool((table[:, 1:] == table[0, 1:]).all())
        scaling_slot, output_slot, end_slot = (
            code.reserve(3 * shared),
            code.reserve(),
            code.reserve(),
        )
        code(f"str r2, [sp, #{output_slot}]")
        constants, done = [words(table[0, 1:])] if shared else [], 0
        if shared:
            code("ldm r1!, {r3, r4, r5}", "stm sp, {r3, r4, r5}")

        for count, width in parts(filters.channels, block):
            if done:  # What is left over is little work, and may be slower for shorter code.
                products = self._products(line, max(unroll // 3, 1))
            with code.repeat(count, "r2", spilled=True):
                if tiles > 1:
                    code(f"ldr r2, [sp, #{output_slot}]")
                    code.add("r2", tiles * line.pitch)
                    code(f"str r2, [sp, #{end_slot}]")
                top = code.label()
                sums = self._multiply(code, products, source, stream, pixels, width)
                target = Cursor(code, "r6")
                if shared:
                    code(*(f"ldr r{3 + k}, [sp, #{scaling_slot + 4 * k}]" for k in range(3)))
                code(f"ldr r6, [sp, #{output_slot}]")
                for channel in range(width):
                    for number in range(1 if shared else table.shape[1]):
                        code(f"ldr r{2 + number}, {stream.take(4)}")
                    for pixel, own in zip(pixels, sums, strict=True):
                        at = pixel * line.pitch + channel * filters.output_dtype.itemsize
                        self._finish(code, own[channel], target, at)
                size = stream.taken
                if tiles > 1:
                    source.restart(line.stride)
                    stream.restart(0)
                    target.restart(line.pitch)
                    code(f"str r6, [sp, #{output_slot}]", f"ldr r2, [sp, #{end_slot}]")
                    code("cmp r6, r2", f"bne {top}")
                    source.position, target.position = tiles * line.stride, tiles * line.pitch
                source.restart(0)
                stream.restart(size)
                target.restart(width * filters.output_dtype.itemsize)
                code(f"str r6, [sp, #{output_slot}]")
            for _ in range(count):
                own_table = table[done : done + width, : 1 if shared else None]
                constants += self._pack(products, slice(done, done + width), own_table)
                done += width
        return Written(code.finish("convolution"), np.concatenate(constants))

    def _finish(self, code: Code, total: str, target: Cursor, offset: int) -> None:
        """With the channel's row of the scaling in r2 to r5."""
        is_long = self.filters.low_words is not None
        doubles = self.filters.fixed is not None and not is_long
        scaled = f"asr #{8 - doubles}" if self._multiplies_unwidened else f"lsl #{int(doubles)}"
        code(f"add {total}, r2, {total}, {scaled}")
        if doubles:
            self._requantize(code, total, ("r3", "r4", "r5"), "r7")
        elif is_long:  # A tile of 16-bit data has four sums at most, which leaves r8 free.
            code(f"smmul r7, {total}, r4", "asr r8, r7, #31", f"smlal r7, r8, {total}, r3")
            code("asr r8, r8, r5", "add r8, #1", f"ssat {total}, #16, r8, asr #1")
            self._clamp(code, total, "r7")
        code(f"{_STORES[self.filters.output_dtype.itemsize]} {total}, {target.at(offset)}")

    def _multiply(
        self,
        code: Code,
        products: Products,
        source: Cursor,
        stream: Stream,
        pixels: Sequence[int],
        width: int,
    ) -> list[list[str]]:
        """One tile. The result is the registers of its sums, by pixel and then channel."""
        filters, free, stride = self.filters, list(_FREE), products.line.stride
        sums = [[free.pop() for _ in range(width)] for _ in pixels]
        weights, inputs = ([free.pop(0) for _ in x] for x in (range(width), pixels))
        spare, started = free.pop(0), set[str]()
        if not products.is_unrolled:
            started.update(*sums)
            code(*(f"mov {total}, #0" for own in sums for total in own))

        def multiply(total: str, first: str, second: str) -> None:
            operands = f"{total}, {first}, {second}"
            code(f"smlad {operands}, {total}" if total in started else f"smuad {operands}")
            started.add(total)

        def load(registers: Sequence[str], offset: int) -> None:
            for register, pixel in zip(registers, pixels, strict=True):
                code(f"ldr {register}, {source.at(pixel * stride + offset)}")

        evens = [] if self._multiplies_unwidened else [free.pop(0) for _ in pixels]
        widen = f"{'u' if filters.weights.dtype.kind == 'u' else 's'}xtb16 {{}},"
        if evens and filters.weight_zero:
            code.set(free[0], -filters.weight_zero % 2**16 * 0x10001)
            widen = f"{widen[0]}xtab16 {{}}, {free[0]},"
        for offset, _ in products.walk(code, [source], stream, spare):
            for register in weights:
                code(f"ldr {register}, {stream.take(4)}")
            if self._multiplies_unwidened:
                load(inputs, offset)
                for word, own in zip(inputs, sums, strict=True):
                    code(f"sxtb16 {spare}, {word}", f"eor {word}, {word}, #0x007f007f")
                    for total, weight in zip(own, weights, strict=True):
                        multiply(total, spare, weight)
                for channel, weight in enumerate(weights):
                    code(f"sxtb16 {weight}, {weight}")
                    for word, own in zip(inputs, sums, strict=True):
                        multiply(own[channel], word, weight)
                continue
            if filters.input_dtype == np.int16:
                load(evens, offset)
                load(inputs, offset + 4)
            else:
                load(inputs, offset)
                extend = "uxtb16" if filters.input_dtype.kind == "u" else "sxtb16"
                for even, word in zip(evens, inputs, strict=True):
                    code(f"{extend} {even}, {word}", f"{extend} {word}, {word}, ror #8")
            for channel, weight in enumerate(weights):
                for halves, turn in ((evens, ""), (inputs, ", ror #8")):
                    code(f"{widen.format(spare)} {weight}{turn}")
                    for half, own in zip(halves, sums, strict=True):
                        multiply(own[channel], half, spare)
        return sums

    def _pack(self, products: Products, channels: slice, table: np.ndarray) -> list[np.ndarray]:
        filters = self.filters
        packed = products.pack(filters.weights[channels], filters.weight_zero)
        if filters.input_dtype == np.int16:
            packed = packed.reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()
        elif self._multiplies_unwidened:
            pairs = packed.astype(np.int64).reshape(-1, len(table), 2, 2) - filters.weight_zero
            packed = (256 * pairs[..., 0] + pairs[..., 1]).astype("<i2").ravel()
            table = table.copy()
            table[:, 0] -= 127 * pairs[..., 1].sum(axis=(0, 2)) >> 8 - (filters.fixed is not None)
        return [packed.view(np.uint8), words(table)]

    # Depthwise convolution.

    def depthwise(self, line: Line, unroll: int) -> Written:
        """One channel of several neighbouring pixels at a time, so each input is loaded once."""
        filters, code, table = self.filters, Code(), self.scaling
        assert table is not None
        itemsize, ((rows, _), (columns, _)) = filters.input_dtype.itemsize, line.levels
        is_looped = rows > 3 and rows * columns > 3 * unroll

        def cycles(together: int, held: int) -> float:
            total = 0
            for count, pixels in parts(line.pixels, together):
                trial = Code()
                self._slide(
                    trial, line, Cursor(trial, "r0"), Stream(trial, "r1"), pixels, held, False
                )
                loads = itertools.groupby(x.startswith("ldr") for x in trial.lines)
                total += count * (len(trial.lines) + sum(x for x, _ in loads) + 16)
            return total * (1.03 if line.pixels % together else 1)

        most = min(line.pixels, 7 if unroll > 2 else 2)
        shapes = itertools.product(range(1, most + 1), range(1, min(columns, 6) + 1))
        together, held = min((x for x in shapes if sum(x) <= 10), key=lambda x: cycles(*x))

        source, stream, output_slot, end_slot = Cursor(code, "r0"), Stream(code, "r1"), 0, 4
        code.reserve(2)
        code(f"str r2, [sp, #{output_slot}]")
        for count, pixels in parts(line.pixels, together):
            with code.repeat(count, "r2", spilled=True):
                code.add("r2", line.depth, "r0")
                code(f"str r2, [sp, #{end_slot}]")
                top, target = code.label(), Cursor(code, "r5")
                sums = self._slide(code, line, source, stream, pixels, held, is_looped)
                for register in ("r2", "r3", "r4"):
                    code(f"ldr {register}, {stream.take(4)}")
                code(f"ldr r5, [sp, #{output_slot}]")
                for pixel, total in enumerate(sums):
                    self._requantize(code, total, ("r2", "r3", "r4"), "r6")
                    code(f"{_STORES[itemsize]} {total}, {target.at(pixel * line.pitch)}")
                size = stream.taken
                stream.restart(size)
                source.restart(itemsize)
                target.restart(itemsize)
                code(f"str r5, [sp, #{output_slot}]", f"ldr r2, [sp, #{end_slot}]")
                code("cmp r0, r2", f"bne {top}")
                stream.restart(-size * filters.channels)
                source.restart(pixels * line.stride - line.depth)
                target.restart(pixels * line.pitch - line.depth)
                code(f"str r5, [sp, #{output_slot}]")

        # The weights are doubled, as the sums must be. Rows go in pairs, and a last one alone.
        taps, channels = 2 * filters.centred.reshape(-1, rows, columns), filters.channels
        pairs = taps[:, : rows // 2 * 2].reshape(channels, -1, 2, columns).swapaxes(2, 3)
        alone = np.pad(taps[:, -1], ((0, 0), (0, columns % 2)))[:, : rows % 2 * (columns + 1)]
        halves = np.concatenate([pairs.reshape(channels, -1), alone], axis=1).astype("<i2")
        packed = [table[:, :1], np.ascontiguousarray(halves).view("<i4"), table[:, 1:]]
        return Written(code.finish("depthwise"), words(np.concatenate(packed, axis=1)))

    def _slide(
        self,
        code: Code,
        line: Line,
        source: Cursor,
        stream: Stream,
        pixels: int,
        held: int,
        is_looped: bool,
    ) -> list[str]:
        """The sums of one channel, with `held` words of weights in registers at a time."""
        (rows, row_step), (columns, column_step) = line.levels
        sums, load = list(_FREE[-pixels:]), _LOADS[self.filters.input_dtype.name]
        # The last pixel is the last to be begun, so the others can take the bias from it.
        code(f"ldr {sums[-1]}, {stream.take(4)}")
        addends = dict.fromkeys(sums, sums[-1])
        if is_looped:
            code(*(f"mov {total}, {sums[-1]}" for total in sums[:-1]))
            addends = {}

        def along(start: int, paired: bool) -> None:
            in_a_word = 1 if paired else 2
            for first in range(0, columns, held * in_a_word):
                taps = range(first, min(first + held * in_a_word, columns))
                weights = _FREE[: count_tiles(len(taps), in_a_word)]
                for register in weights:
                    code(f"ldr {register}, {stream.take(4)}")
                users: dict[int, list[tuple[str, int]]] = {}
                for (pixel, total), tap in itertools.product(enumerate(sums), taps):
                    at = start + pixel * line.stride + tap * column_step
                    users.setdefault(at, []).append((total, tap - first))
                spare, offsets = _FREE[len(weights) : -pixels], sorted(users)
                while offsets:
                    tops = spare[::2][: len(spare) // 2] if paired else spare
                    batch, offsets = list(zip(tops, offsets, strict=False)), offsets[len(tops) :]
                    for k, (register, at) in enumerate(batch):
                        code(f"{load} {register}, {source.at(at)}")
                        if paired:
                            code(f"{load} {spare[2 * k + 1]}, {source.at(at + row_step)}")
                    for k, (register, at) in enumerate(batch):
                        if paired:
                            code(f"pkhbt {register}, {register}, {spare[2 * k + 1]}, lsl #16")
                        for total, tap in users[at]:
                            name = "smlad" if paired else f"smlab{'bt'[tap % 2]}"
                            weight, addend = weights[tap // in_a_word], addends.pop(total, total)
                            code(f"{name} {total}, {register}, {weight}, {addend}")

        with sweep(code, rows // 2 if is_looped else 1, 0, 2 * row_step, [source], stream, "r2"):
            for pair in range(1 if is_looped else rows // 2):
                along(2 * pair * row_step, paired=True)
        if rows % 2:
            along((rows - 1) * row_step, paired=False)
        return sums
