"""The routines in assembly against LiteRT. A network holds many separate layers."""

import numpy as np
import pytest

from armlet.lowering.kernels.mcu.long_mantissas import long_mantissas
from support.microcontrollers import FAST_CORES, check_on_board, kernel_families
from support.tflite_builder import Net

on_fast_cores = pytest.mark.parametrize("target", FAST_CORES)
on_every_core = pytest.mark.parametrize("target", ["cortex-m0plus", *FAST_CORES])


def data(net, shape, kind):
    """An input whose zero point is anywhere in its range, the ends included."""
    zero_point = np.iinfo(kind).min + int(net.rng.choice([0, 255, *net.rng.integers(100, 156, 4)]))
    return net.input(shape, kind, 0.05, zero_point)


CONVOLUTIONS = [
    # input shape, output channels, settings
    ((1, 9, 11, 3), 8, {"size": 3, "stride": 2}),
    ((1, 12, 9, 1), 24, {"size": (10, 4), "stride": 2}),
    ((1, 5, 7, 17), 19, {"size": 3}),
    ((2, 6, 5, 16), 33, {"size": 1, "activation": "RELU"}),
    ((1, 1, 1, 131), 67, {"size": 1}),
    ((1, 1, 1, 1000), 6, {"size": 1}),
    ((1, 1, 2, 3), 3, {"size": 1}),
    ((1, 8, 9, 6), 1, {"size": (2, 3), "padding": "VALID", "stride": (2, 1)}),
    ((1, 9, 10, 5), 12, {"size": 3, "dilation": (2, 3), "activation": "RELU_N1_TO_1"}),
    ((2, 7, 9, 24), 24, {"size": 1, "stride": 2}),
    ((1, 3, 2, 1), 5, {"size": (7, 4), "stride": 3}),
    ((1, 23, 11, 12), 26, {"size": 1, "per_channel": False}),
    ((1, 4, 4, 64), 10, {"size": 3}),
    ((1, 3, 20, 340), 4, {"size": 3, "padding": "VALID"}),
    ((1, 37, 1, 9), 7, {"size": (5, 1)}),
    ((1, 2, 9, 4), 1100, {"size": 1}),
]


@pytest.mark.parametrize("kind", ["int8", "uint8"])
@on_every_core
def test_convolution(target, kind, tmp_path):
    net = Net(seed=1)
    outputs = [net.conv(data(net, x, kind), n, **settings) for x, n, settings in CONVOLUTIONS]
    outputs += [net.dense(data(net, x, kind), n) for x, n in (((1, 257), 13), ((5, 28), 20))]
    artifact = check_on_board(net, outputs, target, tmp_path)
    assert set(kernel_families(artifact)) == {"line convolution"}
    assert any("unfolded" in x.kernel for x in artifact.manifest.calls) == (target in FAST_CORES)


DEPTHWISE = [
    ((1, 7, 13, 8), {}),
    ((2, 6, 12, 19), {"stride": 2}),
    ((1, 9, 11, 3), {"stride": 2, "padding": "VALID"}),
    ((1, 5, 17, 24), {"size": 5, "per_channel": False}),
    ((1, 8, 14, 16), {"dilation": 2, "activation": "RELU_N1_TO_1"}),
    ((1, 2, 15, 4), {"size": (1, 4), "stride": (1, 3)}),
    ((1, 24, 1, 40), {"size": (15, 1), "padding": "VALID"}),
    ((1, 9, 8, 9), {"size": 7}),
    ((1, 8, 6, 8), {"size": (8, 6), "padding": "VALID"}),
    ((1, 3, 20, 264), {"padding": "VALID"}),
    ((1, 9, 7, 3), {"multiplier": 8, "stride": 2}),
    ((2, 5, 6, 5), {"multiplier": 3, "padding": "VALID"}),
    ((1, 6, 1, 4), {"multiplier": 7, "size": (3, 1)}),
    ((1, 4, 5, 9), {"multiplier": 2, "size": 1}),
]


@pytest.mark.parametrize("kind", ["int8", "uint8"])
@on_fast_cores
def test_depthwise(target, kind, tmp_path):
    net = Net(seed=2)
    outputs = [net.depthwise(data(net, x, kind), **settings) for x, settings in DEPTHWISE]
    artifact = check_on_board(net, outputs, target, tmp_path)
    assert set(kernel_families(artifact)) == {"line depthwise"}


def weighted(net, operator, x, weights, scales, bias, shape, scale, zero_point=0):
    """With the given constants, and a window that needs no padding."""
    axis, scales = 3 * (operator == "DEPTHWISE_CONV_2D"), np.array(scales, np.float32)
    settings = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    return net.op(
        *(operator, x, net.constant(weights, scales, axis=axis)),
        net.constant(bias, scales * np.float32(x.scale)),
        **{"shape": shape, "scale": scale, "zero_point": zero_point},
        **settings | ({"depth_multiplier": shape[3] // x.shape[3]} if axis else {}),
    )


@on_fast_cores
def test_16_bit_data(target, tmp_path):
    net, outputs = Net(seed=3), []
    for operator, shape, channels, width in [
        ("CONV_2D", (10, 2, 3, 7), 7, 6),
        ("CONV_2D", (9, 3, 3, 40), 40, 3),
        ("CONV_2D", (4, 2, 1, 1), 1, 5),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 11), 11, 7),
        ("DEPTHWISE_CONV_2D", (1, 2, 2, 15), 5, 4),
    ]:
        x = net.input((1, 4, width, channels), "int16", 0.001)
        count = shape[3 if operator == "DEPTHWISE_CONV_2D" else 0]
        constants = net.random(shape, "int8"), net.rng.uniform(1, 2, count) / 2000
        result = (1, 5 - shape[1], width + 1 - shape[2], count)
        bias = net.random((count,), "int64")
        outputs.append(weighted(net, operator, x, *constants, bias, result, 0.001))
    inputs = [net.rng.integers(-(2**15), 2**15, x.shape).astype(np.int16) for x in net.inputs]
    artifact = check_on_board(net, outputs, target, tmp_path, inputs)
    assert all(family.startswith("line") for family in kernel_families(artifact))


def dense_16(net, x, weights, scales, bias, scale, **options):
    scales = np.array(scales, np.float32)
    constants = net.constant(weights, scales), net.constant(bias, scales * np.float32(x.scale))
    shape = x.shape[0], len(weights)
    return net.op("FULLY_CONNECTED", x, *constants, shape=shape, scale=scale, **options)


@on_fast_cores
def test_16_bit_products_round_as_float64_does(target, tmp_path):
    """A mantissa of 31 bits gets some of the first layer's wrong, and the last meets ties."""
    net, outputs = Net(seed=7), []
    for rows, depth, channels, scales, scale, activation in [
        (700, 24, 90, [0.0021], 0.00137, "NONE"),
        (1, 301, 21, net.rng.uniform(1, 2, 21) / 3000, 0.0007, "RELU"),
        (3, 7, 3, [0.001, 0.002, 0.0004], 0.0009, "RELU6"),
        (9, 4, 8, [2.0**-3], 0.016, "NONE"),
    ]:
        x, weights = net.input((rows, depth), "int16", 0.001), net.random((channels, depth), "int8")
        constants = weights, scales, net.random((channels,), "int64")
        outputs.append(dense_16(net, x, *constants, scale, fused_activation_function=activation))
    inputs = [net.rng.integers(-(2**15), 2**15, x.shape).astype(np.int16) for x in net.inputs]
    inputs[-1] = net.rng.integers(-4, 4, inputs[-1].shape).astype(np.int16)
    artifact = check_on_board(net, outputs, target, tmp_path, inputs)
    assert set(kernel_families(artifact)) == {"line convolution"}


@on_fast_cores
def test_16_bit_sums_that_pass_32_bits(target, tmp_path):
    """The first row's sums saturate both ways, and the second's only pass 32 bits on the way."""
    net, depth = Net(seed=8), 1604
    weights, rows = net.random((11, depth), "int8"), net.rng.integers(-9000, 9000, (4, depth))
    weights[0], weights[1], rows[:2] = 127, -127, 2**15 - 1
    rows[1, depth // 2 + 1 :] *= -1
    x, image = (net.input(shape, "int16", 0.001) for shape in ((4, depth), (1, 2, 2, depth)))
    bias, scales = net.random((11,), "int64") << 12, net.rng.uniform(1, 2, 11) / 9000
    filters = np.stack([weights, weights[::-1]], 1)[:, :, None]
    outputs = [
        dense_16(net, x, weights, scales[:1], bias, 0.001),
        weighted(net, "CONV_2D", image, filters, scales, bias, (1, 1, 2, 11), 0.001),
    ]
    inputs = [rows.astype(np.int16).reshape(each.shape) for each in net.inputs]
    artifact = check_on_board(net, outputs, target, tmp_path, inputs)
    assert (kernel_families(artifact) == ["line convolution"] * 2) == (target == "cortex-m55")


def test_a_bias_of_more_than_32_bits_with_a_small_window(tmp_path):
    net = Net(seed=9)
    x, bias = net.input((1, 5, 9, 1), "int16", 0.001), np.int64([2**31, -(2**32), 5, 2**33])
    constants = net.random((4, 3, 3, 1), "int8"), [1e-4] * 4, bias
    y = weighted(net, "CONV_2D", x, *constants, (1, 3, 7, 4), 0.001)
    check_on_board(net, [y], "cortex-m55", tmp_path)


def test_long_mantissas_match_float64_beside_every_step():
    scales = [*np.random.default_rng(0).uniform(1e-4, 0.2, 5), 2.0**-9, 0.3 / 64, 0.001, 1 / 6]
    found = [(scale, x) for scale in scales if (x := long_mantissas([scale])) is not None]
    assert len(found) >= len(scales) - 1
    for scale, (high, low, shift) in ((scale, x.ravel().tolist()) for scale, x in found):
        edges = np.floor((np.arange(-(2**15), 2**15, 3) + 0.5) / scale).astype(np.int64)
        sums = np.add.outer(edges, [0, 1]).ravel()
        wanted = np.sign(sums) * np.floor(np.abs(sums) * scale + 0.5)
        products = sums.astype(object) * ((high << 32) + low) >> 64
        np.testing.assert_array_equal(products + (1 << shift - 1) >> shift, wanted)


@on_every_core
def test_the_largest_sums_and_weights(target, tmp_path):
    """The first layer's sums only just fit 24 bits, the second's do not, and the third has -128."""
    net, outputs, inputs = Net(seed=4), [], []
    for depth, weight in ((508, 127), (520, 127), (16, -128)):
        x = net.input((1, 1, 6, depth), "int8", 1.0)
        weights = np.full((3, 1, 1, depth), weight, np.int8)
        weights[1], weights[2, ..., ::2] = -127, -127
        constants = weights, [1 / depth / 140] * 3, np.zeros(3, np.int32)
        outputs.append(weighted(net, "CONV_2D", x, *constants, (1, 1, 6, 3), 1.0))
        rows = [np.resize(pair, depth) for pair in ((-128,), (127,), (-128, 127), (127, -128))]
        inputs.append(np.array([[[*rows, *net.random((2, depth), "int8")]]], np.int8))
    artifact = check_on_board(net, outputs, target, tmp_path, inputs)
    assert set(kernel_families(artifact)) == {"line convolution"}


@on_every_core
def test_channels_that_training_left_all_but_dead(target, tmp_path):
    """Each has a tiny scale and a huge bias. Some are constant, and some lie across a step."""
    net, steps = Net(seed=5), np.array([3.2, -7.9, 14.5, -20.5, 0.5, 1e4, 0.0, -0.5])
    scales = np.array([2.0**-25] * 5 + [2.0**-16.6, 0.002, 2.0**-29])
    x, bias = net.input((1, 4, 9, 8), "int8", 1.0, 5), np.round(steps / scales).astype(np.int32)
    outputs = [
        weighted(net, name, x, net.random(shape, "int8"), scales, bias, (1, 4, 9, 8), 1.0, -9)
        for name, shape in (("CONV_2D", (8, 1, 1, 8)), ("DEPTHWISE_CONV_2D", (1, 1, 1, 8)))
    ]
    artifact = check_on_board(net, outputs, target, tmp_path)
    assert sum(x.startswith("line") for x in kernel_families(artifact)) == 1 + (
        target in FAST_CORES
    )


@on_fast_cores
def test_results_go_straight_into_a_concatenation(target, tmp_path):
    net = Net(seed=6)
    x, same = data(net, (1, 5, 7, 8), "int8"), {"scale": 0.1, "zero_point": 4}
    pieces = net.conv(x, 5, 3, **same), net.depthwise(x, **same), net.conv(x, 6, **same)
    whole = net.op("CONCATENATION", *pieces, shape=(1, 5, 7, 19), axis=3)
    assert len(check_on_board(net, [whole], target, tmp_path).manifest.calls) == 3
