"""Large matrices stay as small as they are in the file, for one row and for many."""

import numpy as np
import pytest

import armlet
from armlet.lowering.targets import find_target
from support.instruction_sets import check_network
from support.linear import weights
from support.opencl_driver import require_opencl
from support.reference import assert_matches, builtin_outputs
from support.transformers import TransformerNet

HOST = find_target("host").name
TARGETS = ["cortex-a7", "cortex-a53", "cortex-a55", "cortex-a710", "x86-avx2", "x86-vnni"]


def whole_steps(net, rows, length):
    """Values that every scheme with a zero point quantizes exactly, so that no step can flip."""
    steps = net.rng.integers(-100, 156, (rows, length))
    steps[:, :2] = -100, 155
    steps[1:2] = 0
    return net.given((steps * 2.0 ** net.rng.integers(-8, -4, (rows, 1))).astype(np.float32))


def assert_stored_once(artifact, model_bytes, products):
    calls = [call.kernel for call in artifact.manifest.calls]
    assert sum(kernel.startswith("panels") for kernel in calls) == products, calls
    assert artifact.manifest.weight_bytes < 1.1 * model_bytes


@pytest.mark.parametrize("target", TARGETS)
def test_dynamic_range(target, tmp_path):
    net = TransformerNet(seed=1)
    bias = net.random((253,), "float32")
    matrices = (
        weights(net, (253, 261)),
        weights(net, (253, 263), bits=4),
        net.blockwise((253, 288), 32),
    )
    outputs = [
        net.times(whole_steps(net, rows, matrix.shape[1]), matrix, bias)
        for matrix in matrices
        for rows in (1, 3, 19)
    ]
    artifact = check_network(net, outputs, target, tmp_path, net.arrays, reference=builtin_outputs)
    assert_stored_once(artifact, len(net.build(*outputs)), 9)


@pytest.mark.parametrize("target", TARGETS[::2])
def test_weight_only(target, tmp_path):
    net, shape = TransformerNet(seed=2), (253, 262)
    stored = [
        weights(net, shape, zero_point=9),
        weights(net, shape, bits=4),
        net.constant(net.random(shape, "float16")),
    ]
    outputs = [
        net.times(net.data(rows, 262), matrix, fused_activation_function="RELU")
        for matrix in map(net.expanded, stored)
        for rows in (1, 19)
    ]
    artifact = check_network(net, outputs, target, tmp_path, net.arrays)
    assert_stored_once(artifact, len(net.build(*outputs)), 6)


@pytest.mark.parametrize("target", ["cortex-a76", HOST])
def test_an_embedding_shares_the_weights_that_it_is_tied_to(target, tmp_path):
    net, shape = TransformerNet(seed=3), (253, 288)
    ids, x = net.given(np.int32([252, 0, 17, 66])), whole_steps(net, 1, 288)
    tied = weights(net, shape), net.blockwise(shape, 32)
    halves = net.expanded(net.constant(net.random(shape, "float16")))
    outputs = [net.times(x, matrix) for matrix in (*tied, halves)]
    for table in (*tied, halves, weights(net, (300, 220), bits=4)):
        outputs.append(net.op("EMBEDDING_LOOKUP", ids, table, dtype="float32"))
    artifact = check_network(
        net, outputs, target, tmp_path, net.arrays, plain_kernels=2, reference=builtin_outputs
    )
    assert_stored_once(artifact, len(net.build(*outputs)), 3)


def test_all_cores_share_one_copy(tmp_path):
    net = TransformerNet()
    model = net.build(net.times(net.data(1, 512), weights(net, (256, 512))))
    artifact = armlet.compile(model, output=tmp_path / "net", target="aarch64", self_test=False)
    assert_stored_once(artifact, len(model), 1)


def test_joined_weights_need_no_copy_of_their_parts(tmp_path):
    net, outputs = TransformerNet(seed=4), []
    x, bias = whole_steps(net, 3, 256), net.random((768,), "float32")
    for matrix in (weights(net, (768, 256)), net.blockwise((768, 256), 64)):
        groups = net.reshape(net.times(x, matrix, bias), 3, 2, 384)
        outputs += [net.part(groups, 0, 256), net.part(groups, 256, 128)]
    joined = net.times(x, net.constant(net.random((512, 256), "float32")), bias[:512])
    outputs.append(
        net.each("MUL", net.each("GELU", net.part(joined, 0, 256)), net.part(joined, 256, 256))
    )
    artifact = check_network(net, outputs, HOST, tmp_path, net.arrays, reference=builtin_outputs)
    kernels = {call.kernel.split()[0] for call in artifact.manifest.calls}
    assert kernels == {"quantize", "panels"}


@pytest.mark.parametrize("target", ["cortex-a53", HOST])
@pytest.mark.parametrize("blocks", [1, 5])
def test_blocks_with_zero_points(target, blocks, tmp_path):
    """LiteRT has no kernel for them. The last of several blocks is short."""
    net, shape = TransformerNet(seed=5), (37, 150)
    matrix = net.blockwise(shape, block := 32 if blocks > 1 else 256)
    details = net.graph.tensors[matrix.index].quantization.details
    zero_points = net.rng.integers(-8, 8, (37, blocks), np.int8)
    details.zeroPoints = net.constant(zero_points).index
    packed, scales = (
        net.model.buffers[net.graph.tensors[k].buffer].data for k in (matrix.index, details.scales)
    )
    values = np.stack([packed << 4, packed], -1).view(np.int8).reshape(shape) >> 4
    by_block = zero_points, scales.view(np.float16).reshape(37, -1)
    zeros, scales = (x.repeat(block, 1)[:, :150].astype(np.float32) for x in by_block)
    operands = [(rows, x) for rows in (1, 20) for x in (matrix, net.expanded(matrix))]
    outputs = [net.times(whole_steps(net, rows, 150), x) for rows, x in operands]

    def exact(model, inputs):
        return [x @ ((values - zeros) * scales).T for x in inputs]

    check_network(net, outputs, target, tmp_path, net.arrays, reference=exact)


def test_a_gpu_gets_them_right(tmp_path, monkeypatch):
    require_opencl(monkeypatch)
    net, shape = TransformerNet(seed=6), (256, 256)
    x, ids, blocks = (
        whole_steps(net, 3, 256),
        net.given(np.int32([9, 255])),
        net.blockwise(shape, 32),
    )
    outputs = [
        net.times(x, blocks),
        net.times(x, net.expanded(weights(net, shape))),
        net.op("EMBEDDING_LOOKUP", ids, blocks, dtype="float32"),
    ]
    model = net.build(*outputs)
    artifact = armlet.compile(model, output=tmp_path / "net", gpu="opencl", self_test=False)
    assert not [call for call in artifact.manifest.calls if "on the CPU" in call.kernel]
    with artifact.open() as session:
        assert_matches(session.run(*net.arrays), builtin_outputs(model, net.arrays))
