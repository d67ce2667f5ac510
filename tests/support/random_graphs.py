"""Random small networks, tangled so as to give fusion and the sharing of storage work to do."""

import math

import numpy as np

from support.tflite_builder import Net

_MOST_ELEMENTS = 6000
_CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 19, 32)


class RandomGraph(Net):
    """Each `_add_` method may decline its operand, by returning None."""

    def __init__(self, seed, dtype):
        super().__init__(seed)
        self.dtype, self.quantized = np.dtype(dtype), dtype != "float32"
        self.values = [self._fresh_input() for _ in range(self.pick(1, 1, 2))]

    def grow(self, steps):
        """The file. Its outputs are every tensor that nothing reads, and a few others."""
        adders = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        adders += [self._add_binary, self._add_concatenation, self._add_reshape]
        while steps:
            x = self.pick(self.values[-1], self.pick(*self.values[-3:]), self.pick(*self.values))
            if math.prod(x.shape) <= _MOST_ELEMENTS and (result := self.pick(*adders)(x)):
                self.values.append(result)
                steps -= 1
        read = {index for stored in self.graph.operators for index in stored.inputs}
        outputs = [value for value in self.values if value.index not in read]
        outputs += [self.pick(*self.values) for _ in range(self.pick(0, 1, 3))]
        return self.build(*outputs)

    # Choices.

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def _between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def _pair(self, *choices):
        first = self.pick(*choices)
        return first, self.pick(first, self.pick(*choices))

    def _activation(self):
        return self.pick("NONE", "NONE", "RELU", "RELU6")

    def _quantization(self, scale):
        if not self.quantized:
            return {}
        zero_point = self._between(-30, 30) + 128 * (self.dtype == np.uint8)
        return {"scale": float(np.clip(scale, 0.004, 0.2)), "zero_point": zero_point}

    def _fresh_input(self):
        shape = self.pick(1, 1, 2), self._between(1, 9), self._between(1, 9), self.pick(*_CHANNELS)
        return self.input(shape, self.dtype, **self._quantization(self.rng.uniform(0.01, 0.05)))

    def _like(self, x, shape):
        """A new input or constant, with the quantization of `x`."""
        if self.pick(True, False, False):
            return self.input(shape, self.dtype, x.scale, x.zero_point)
        return self.constant(self.random(shape, self.dtype), x.scale, x.zero_point)

    def _window(self, x, dilations=(1,)):
        size, dilation = self._pair(1, 2, 3, 3, 5), self._pair(*dilations)
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True)]
        fits = spans[0] <= x.shape[1] and spans[1] <= x.shape[2]
        return {
            "size": size,
            "stride": self._pair(1, 1, 2, 3),
            "padding": self.pick("SAME", "VALID") if fits else "SAME",
            "activation": self._activation(),
        } | ({"dilation": dilation} if len(dilations) > 1 else {})

    def _image(self, x):
        """`x` with four axes, and now and then with a border."""
        if len(x.shape) != 4:
            x = self._reshaped(x, (1, 1, 1, math.prod(x.shape[:-3]), *x.shape[-3:])[-4:])
        if self.pick(True, False, False):
            x = self._padded(x, [(0, 0), self._pair(0, 1, 2), self._pair(0, 1, 2), (0, 0)])
            self.values.append(x)
        return x

    def _reshaped(self, x, shape):
        return self.op("RESHAPE", x, list(shape), shape=tuple(shape))

    def _padded(self, x, padding):
        shape = tuple(n + sum(pair) for n, pair in zip(x.shape, padding, strict=True))
        if self.pick(True, True, False):
            return self.op("PAD", x, padding, shape=shape)
        lowest = np.iinfo(self.dtype).min if self.quantized else -3
        fill = np.array(self.pick(lowest, x.zero_point, 1), self.dtype)
        return self.op("PADV2", x, padding, self.constant(fill, x.scale, x.zero_point), shape=shape)

    # Layers that compute.

    def _add_convolution(self, x):
        x = self._image(x)
        groups = 2 if x.shape[3] % 2 == 0 and self.pick(*range(6)) == 0 else 1
        window = self.pick(self._window(x, (1, 1, 2)), {"activation": self._activation()})
        return self.conv(x, groups * self.pick(*_CHANNELS), groups=groups, **window)

    def _add_depthwise(self, x):
        x = self._image(x)
        return self.depthwise(x, multiplier=self.pick(1, 1, 1, 2), **self._window(x, (1, 1, 2)))

    def _add_pool(self, x):
        x = self._image(x)
        return self.pool(self.pick("MAX", "AVERAGE"), x, **self._window(x))

    def _add_dense(self, x):
        keep_dims = self.pick(True, False)
        return self.dense(x, self.pick(*_CHANNELS), keep_dims=keep_dims)

    def _add_mean(self, x):
        axes = sorted({self._between(0, len(x.shape) - 1) for _ in range(2)})
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        return self.op("MEAN", x, axes, shape=shape, keep_dims=True)

    def _add_binary(self, x):
        def broadcasts(other):
            pairs = list(zip(x.shape[::-1], other.shape[::-1], strict=False))
            fits = all(a == b or 1 in (a, b) for a, b in pairs)
            return fits and math.prod(np.broadcast_shapes(x.shape, other.shape)) <= _MOST_ELEMENTS

        if self.pick(True, False):
            y = self.pick(*filter(broadcasts, self.values))
        else:
            shape = [self.pick(n, n, 1) for n in x.shape]
            y = self._like(x, tuple(shape[self._between(0, len(shape)) :]))
        operands, shape = self.pick((x, y), (y, x)), np.broadcast_shapes(x.shape, y.shape)
        operator = self.pick("ADD", "ADD", "SUB", "MUL", "MAXIMUM")
        if operator == "MAXIMUM":
            alike = (x.scale, x.zero_point) == (y.scale, y.zero_point)
            return self.op(operator, *operands, shape=shape) if alike else None
        a, b = x.scale or 0, y.scale or 0
        return self.op(
            operator,
            *operands,
            shape=shape,
            fused_activation_function=self._activation(),
            **self._quantization(64 * a * b if operator == "MUL" else a + b),
        )

    def _add_function(self, x):
        operator = self.pick("RELU", "RELU6", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "QUANTIZE")
        if operator == "QUANTIZE" and not self.quantized:
            operator = "TANH"
        options = self._quantization((x.scale or 0) * self.pick(1, 0.7))
        if operator == "LOGISTIC" and self.quantized:
            options = {"scale": 1 / 256, "zero_point": int(np.iinfo(self.dtype).min)}
        if operator == "LEAKY_RELU":
            options["alpha"] = 0.2
        return self.op(operator, x, shape=x.shape, **options)

    def _add_float_island(self, x):
        if not self.quantized:
            return None
        real = self.op("DEQUANTIZE", x, dtype="float32", shape=x.shape)
        real = self.op("MUL", real, self.random(self.pick((), x.shape[-1:]), "float32"))
        output = self._quantization(x.scale)
        return self.op("QUANTIZE", real, dtype=self.dtype.name, shape=x.shape, **output)

    # Layers that move.

    def _add_pad(self, x):
        return self._padded(x, [self.pick((0, 0), self._pair(0, 1, 3)) for _ in x.shape])

    def _add_reshape(self, x):
        shape, left = [], math.prod(x.shape)
        for _ in range(self._between(0, 3)):
            shape.append(self.pick(*(n for n in range(1, 33) if left % n == 0)))
            left //= shape[-1]
        return self._reshaped(x, self.pick(x.shape, (left, *shape), (1, left, *shape)[-4:]))

    def _add_transpose(self, x):
        for _ in range(self.pick(1, 1, 2)):
            order = self.rng.permutation(len(x.shape)).tolist()
            x = self.op("TRANSPOSE", x, order, shape=tuple(x.shape[axis] for axis in order))
        return x

    def _add_slice(self, x):
        begin, size = [0] * len(x.shape), list(x.shape)
        for axis in {self._between(0, len(size) - 1) for _ in range(self.pick(1, 1, 3))}:
            size[axis] = self._between(1, x.shape[axis])
            begin[axis] = self._between(0, x.shape[axis] - size[axis])
        return self.op("SLICE", x, begin, size, shape=tuple(size))

    def _add_split(self, x):
        axis = self._between(0, len(x.shape) - 1)
        if x.shape[axis] % 2:
            return None
        shape = (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :])
        output = {"dtype": self.dtype.name, "scale": x.scale, "zero_point": x.zero_point}
        first, second = self.op(
            "SPLIT", self.constant(axis), x, shape=shape, outputs=2, num_splits=2, **output
        )
        self.values.append(first)
        return second

    def _add_concatenation(self, x):
        last = len(x.shape) - 1
        axis = self.pick(0, last, last, self._between(0, last))

        def joins(other):
            others = [v.shape[:axis] + v.shape[axis + 1 :] for v in (x, other)]
            same = (x.scale, x.zero_point) == (other.scale, other.zero_point)
            return len(other.shape) == last + 1 and others[0] == others[1] and same

        def piece():
            quantization = {"scale": x.scale, "zero_point": x.zero_point}
            kind = self.pick("known", "known", "new", "function", "dense")
            if kind == "new":
                return self._like(x, (*x.shape[:axis], self._between(1, 4), *x.shape[axis + 1 :]))
            known = self.pick(*filter(joins, self.values))
            if kind == "known":
                return known
            if kind == "dense" and axis == last:
                known = self.dense(known, self.pick(*_CHANNELS), keep_dims=True, **quantization)
            else:
                known = self.op("ADD", known, self._like(x, known.shape[-1:]), shape=known.shape)
            self.values.append(known)
            return known

        pieces = [x, *(piece() for _ in range(self._between(0, 3)))]
        pieces = [pieces[k] for k in self.rng.permutation(len(pieces))]
        shape = (*x.shape[:axis], sum(v.shape[axis] for v in pieces), *x.shape[axis + 1 :])
        return self.op("CONCATENATION", *pieces, axis=axis, shape=shape)
