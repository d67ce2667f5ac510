"""Draws from distributions, with the counter-based generator Philox 4x32-10."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armlet.base.tensors import Shape
from armlet.frontend.layers import checks
from armlet.frontend.layers.arithmetic import PORTABLE
from armlet.frontend.layers.imperative import Array, Imperative, Variable, let, loop, scratch, when
from armlet.frontend.layers.layer import LayerTypes
from armlet.frontend.lazy_tvm import Expr, tirx

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LARGEST = float(np.finfo(np.float32).max)


def _word(value: Expr) -> Expr:
    return PORTABLE.cast(value, "uint32")


def _wide_product(word: Expr, multiplier: int) -> tuple[Expr, Expr]:
    """The high word and the low one."""
    product = let(PORTABLE.cast(word, "uint64") * tirx.const(multiplier, "uint64"))
    return _word(product >> tirx.const(32, "uint64")), _word(product)


def _philox(counter: Sequence[Expr], key: Sequence[Expr]) -> list[Expr]:
    """Four random words, for a counter of four and a key of two."""
    words, keys = [Variable(_word(x)) for x in counter], [Variable(_word(x)) for x in key]
    with loop(_ROUNDS):
        a, b, c, d = (word.value for word in words)
        (a_high, a_low), (c_high, c_low) = map(_wide_product, (a, c), _MULTIPLIERS)
        mixed = c_high ^ b ^ keys[0].value, c_low, a_high ^ d ^ keys[1].value, a_low
        for word, value in zip(words, mixed, strict=True):
            word.value = value
        for part, step in zip(keys, _KEY_STEPS, strict=True):
            part.value = PORTABLE.wrapping(operator.add, part.value, tirx.const(step, "uint32"))
    return [word.value for word in words]


def _fraction(high: Expr, low: Expr) -> Expr:
    """A float64 from 0 to just below 1, made of the low 52 bits of two words."""
    high, low = (PORTABLE.cast(x, "float64") for x in (high & tirx.const(0xFFFFF, "uint32"), low))
    return high * tirx.const(2.0**-20, "float64") + low * tirx.const(2.0**-52, "float64")


def _accumulate_odds(logits: Array, totals: Array) -> None:
    peak = Variable(tirx.const(-_LARGEST, "float32"))
    with loop(logits.size) as i, when(PORTABLE.absolute(logits[i]) <= _LARGEST):
        peak.value = tirx.max(peak.value, logits[i])
    total = Variable(tirx.const(0, "float64"))
    with loop(logits.size) as i:
        with when(PORTABLE.absolute(logits[i]) <= _LARGEST):
            below = PORTABLE.cast(logits[i], "float64") - PORTABLE.cast(peak.value, "float64")
            total.value += PORTABLE.exp(below)
        totals[i] = total.value


def _count_up_to(ascending: Array, bound: Expr) -> Expr:
    """A binary search for the first value above `bound`, or else the last."""
    last, count = ascending.size - 1, Variable(0)
    with loop(last.bit_length()) as turn:
        further = let(tirx.min(count.value + (1 << last.bit_length() - 1 - turn), last))
        with when(ascending[further - 1] <= bound):
            count.value = further
    return count.value


@dataclass(frozen=True)
class Multinomial(Imperative):
    """Draws classes from the softmax of each row, exactly as TensorFlow's generator does.

    Inputs are the logits, two seeds, and a number that picks the stream if both seeds are zero.
    A class whose logit is not finite is never drawn, except that a row of them gives the last.
    """

    count: int

    def infer(self, types: LayerTypes) -> list[Shape]:
        logits, seeds, stream = types.inputs
        checks.require_dtype(logits, checks.FLOAT32)
        checks.require_rank(logits, 2)
        for tensor in (seeds, stream, types.output):
            checks.require_dtype(tensor, ("int32",), "seed or sample")
        checks.require(seeds.shape == (2,), f"there must be two seeds, not {seeds}")
        checks.require_rank(stream, 0, "stream")
        checks.require(logits.shape[1] > 0, f"{logits} has no classes")
        checks.require(self.count >= 0, f"there cannot be {self.count} samples")
        return [(logits.shape[0], self.count)]

    def operations(self, types: LayerTypes) -> int:
        return types.output.size * (4 * _ROUNDS + types.inputs[0].shape[1].bit_length())

    def write(self, types: LayerTypes, *arrays: Array) -> None:
        logits, seeds, stream, samples = arrays
        (rows, classes), first, second = logits.shape, seeds[0], seeds[1]
        run = let(tirx.Select(tirx.EQ(first | second, 0), stream[()], 0))
        totals = scratch((classes,), "float64")
        with loop(rows) as row:
            _accumulate_odds(logits.row(row), totals)
            with loop(self.count) as i:
                # A block of four words makes two draws, and each seed is widened with its sign.
                draw = let(row * self.count + i)
                words = _philox((draw >> 1, run, second, second >> 31), (first, first >> 31))
                high, low = (tirx.Select(tirx.EQ(draw & 1, 0), *words[k::2]) for k in range(2))
                bound = let(_fraction(high, low) * totals[classes - 1])
                samples[row, i] = _count_up_to(totals, bound)
