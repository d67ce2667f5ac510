"""The templates of every CPU, on the instruction sets of Cortex-M cores."""

import numpy as np
import pytest

import armlet
from armlet.base.tensors import TensorType
from armlet.ir.evaluate import evaluate
from armlet.ir.graph import Graph, Node, Tensor
from armlet.ir.layers.recurrent.gate_functions import GateLogistic, GateTanh
from armlet.ir.layers.recurrent.svdf import FilterRows, Remember
from armlet.ir.layers.reduce.reduce_window import ReduceWindow
from armlet.ir.layers.reduce.reducers import Reducer
from armlet.ir.relax.writer import to_relax
from support.microcontrollers import FAST_CORES, check_on_board, require_board
from support.tflite_builder import Net

EVERY_SET = ("cortex-m0plus", *FAST_CORES)


@pytest.mark.parametrize("target", EVERY_SET)
def test_layers(target, tmp_path):
    net, outputs, shape = Net(seed=1), [], (1, 5, 6, 19)
    for kind in (("float32",), ("int8", 0.05, -7), ("uint8", 0.05, 140)):
        x = net.input(shape, *kind)
        outputs += [net.pool("MAX", x, 3, stride=2), net.pool("AVERAGE", x, 2)]
        outputs += [net.op("ADD", x, net.input(shape, *kind), shape=shape)]
        if kind[0] == "float32" or (kind[0], target) == ("int8", "cortex-m0plus"):
            outputs += [net.conv(x, 7, 3), net.depthwise(x, stride=2), net.dense(x, 5)]
        if kind[0] == "uint8":  # No routine takes a scale of one or more.
            outputs += [net.conv(x, 3, 2, scale=4e-5), net.depthwise(x, 2, scale=2e-4)]
    wide = net.input((3, 2), "int64")
    outputs.append(net.op("CONCATENATION", wide, wide, axis=1, shape=(3, 4)))
    x = net.input(shape, "int8", 0.05, 3)
    outputs += [
        net.op("HARD_SWISH", x, shape=shape),
        net.op("MEAN", x, [1, 2], shape=(1, 19), scale=0.02),
        net.op("SOFTMAX", x, beta=1.0, shape=shape, scale=1 / 256, zero_point=-128),
        net.op("QUANTIZE", net.input(shape), dtype="int8", scale=0.02, shape=shape),
    ]
    artifact = check_on_board(net, outputs, target, tmp_path)
    assert not any(call.kernel.startswith("plain") for call in artifact.manifest.calls)


def test_helium_divides_by_a_power_of_two(tmp_path):
    """LLVM 22 gets this wrong if it is left to merge the conversion with the division."""
    net = Net(seed=2)
    x = net.input((1, 8, 8, 64), "int8", 0.1, -128)
    inputs = [np.broadcast_to(np.arange(-128, 128, 4, dtype=np.int8), x.shape).copy()]
    check_on_board(
        net, [net.pool("AVERAGE", x, 8, padding="VALID")], "cortex-m55", tmp_path, inputs
    )


def test_helium_finds_nan_neither_above_nor_below_a_number(tmp_path):
    """LLVM 22 turns `number > x` into `x < number`, which in Helium is true of NaN."""
    net, shape = Net(seed=3), (1, 2, 2, 16)
    x, given = net.input(shape), net.input(())
    outputs = [
        net.op(relation, *pair, dtype="bool", shape=shape)
        for relation in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
        for number in (given, *(net.constant(np.float32(n)) for n in (0, 1.5)))
        for pair in ((x, number), (number, x))
    ]
    outputs += [net.op(name, x, shape=shape) for name in ("RELU6", "LOGISTIC", "TANH", "SIGN")]
    outputs += [net.op(name, x, given, shape=shape) for name in ("MINIMUM", "MAXIMUM")]
    outputs.append(net.conv(x, 8, activation="RELU"))
    values = net.random(shape, "float32")
    values[0, 0, 0, :3] = np.nan, 0, 1.5
    model, inputs = net.build(*outputs), [values, np.float32(-0.25)]
    with armlet.compile(model, output=tmp_path / "host", optimize=False).open() as session:
        expected = session.run(*inputs)
    require_board()
    with armlet.compile(model, "cortex-m55", tmp_path / "a", self_test=False).open("qemu") as board:
        for k, pair in enumerate(zip(board.run(*inputs), expected, strict=True)):
            np.testing.assert_allclose(*pair, atol=1e-5, err_msg=f"output {k}")


def test_helium_sums_windows_along_short_rows(tmp_path):
    """LLVM 22 would do it with gathers, and lose the loop's counter as it lowers them."""
    require_board()
    x, ones = np.arange(160, dtype=np.float32).reshape(1, 5, 4, 8), (1,) * 4
    source, start, result = (
        Tensor("t", TensorType(shape, x.dtype)) for shape in (x.shape, (), (1, 5, 4, 6))
    )
    layer = ReduceWindow(Reducer.SUM, (1, 1, 1, 3), ones, ones, ((0, 0),) * 4, ones)
    graph = Graph([source, start], [result], [Node("sums", layer, [source, start], [result])])
    artifact = armlet.compile(to_relax(graph), "cortex-m55", tmp_path / "a", self_test=False)
    with artifact.open("qemu") as session:
        (sums,) = session.run(x, np.float32(1))
    np.testing.assert_array_equal(sums, 1 + x[..., :6] + x[..., 1:7] + x[..., 2:])


@pytest.mark.parametrize("target", FAST_CORES)
def test_recurrent_steps_equal_their_plain_bodies(target, tmp_path):
    require_board()
    rng, every = np.random.default_rng(0), np.arange(-(2**15), 2**15).astype(np.int16)

    def random(*shape, dtype="int16"):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape).astype(dtype)

    cases = [
        (GateLogistic(), [every], every),
        (GateTanh(), [every], every),
        (GateTanh(0), [every[::101]], every[::101]),
        (GateTanh(6), [every[::251]], every[::251]),
        (Remember(), [random(2, 5, 11), random(2, 5)], random(2, 5, 11)),
        (FilterRows(), [random(2, 5, 11), random(5, 11)], random(2, 5, dtype="int32")),
        (
            FilterRows(),
            [random(1, 3, 150, dtype="int8"), random(3, 150, dtype="int8")],
            random(1, 3, dtype="int32"),
        ),
    ]

    def like(array):
        return Tensor("t", TensorType(array.shape, array.dtype))

    nodes = [Node("step", x, list(map(like, arrays)), [like(y)]) for x, arrays, y in cases]
    graph = Graph([x for node in nodes for x in node.inputs], [x.output for x in nodes], nodes)
    artifact = armlet.compile(to_relax(graph), target, tmp_path / "a", self_test=False)
    assert not any(call.kernel.startswith("plain") for call in artifact.manifest.calls)
    with artifact.open("qemu") as session:
        results = session.run(*(array for _, arrays, _ in cases for array in arrays))
    for node, (_, arrays, _), result in zip(nodes, cases, results, strict=True):
        np.testing.assert_array_equal(result, evaluate(node.layer, node.types, arrays)[0])
