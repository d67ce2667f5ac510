"""Fused attention, normalization and rotary embedding, against LiteRT's separate operators."""

from collections import Counter

import numpy as np
import pytest

import armlet
from armlet.lowering import pipeline
from armlet.lowering.fused_layers import Attention, CompressedMatMul
from armlet.lowering.kernels.cpu.plain import plain_kernel
from armlet.lowering.targets import find_target
from support.instruction_sets import build, check_network, run_guarded
from support.linear import weights
from support.reference import assert_matches, reference_outputs
from support.transformers import TransformerNet, causal

HOST = find_target("host").name
TARGETS = ["cortex-a7", "cortex-a55", "cortex-a76", "x86-vnni"]
LOWEST = np.finfo(np.float32).min


def kernels(net, outputs, target, folder, **options):
    artifact = check_network(net, outputs, target, folder, net.arrays, **options)
    names = (call.kernel.split() for call in artifact.manifest.calls)
    return Counter(" ".join(word for word in name if "=" not in word) for name in names)


def encoder(net, length=21, width=18, keys=37):
    q, k, v = (net.heads(net.data(2, n, 2 * width), 2) for n in (length, keys, keys))
    return net.attention(q, k, v)


def decoder(net, positions, keys=301, depth=20, **masking):
    """Grouped heads on a cache of [batch, keys, heads, depth]."""
    q, mask = (
        net.heads(net.data(1, len(positions), 6 * depth), 6),
        causal(positions, keys, **masking),
    )
    k, v = (net.repeated(net.heads(net.data(1, keys, 2 * depth), 2), 3) for _ in range(2))
    return net.attention(q, k, v, lambda scores: net.each("ADD", scores, net.given(mask)))


def transposed_cache(net, positions, keys=75, depth=18):
    """A group's heads are more rows of one product, and keys lie along a cache's last axis."""
    count, mask = len(positions), net.given(causal(positions, keys, LOWEST)[None, None])
    q = net.reshape(net.heads(net.data(1, count, 4 * depth), 4), 1, 2, 2 * count, depth)
    scores = net.matmul(net.each("MUL", q, 0.3), net.data(1, 2, depth, keys))
    scores = net.each("ADD", scores, net.join(mask, mask, axis=2))
    return net.matmul(net.softmax(scores), net.data(1, 2, depth, keys), adjoint=True)


@pytest.mark.parametrize("target", TARGETS)
def test_attention_for_many_queries(target, tmp_path):
    net = TransformerNet(seed=1)
    outputs = [
        encoder(net),
        decoder(net, range(270, 281), window=200),
        transposed_cache(net, range(60, 75)),
    ]
    found = kernels(net, outputs, target, tmp_path)
    assert found == {"attention": 3, "mask spans": 2, "copy": 2}  # Those transpose the masks.


@pytest.mark.parametrize("target", TARGETS)
def test_attention_for_a_step(target, tmp_path):
    net = TransformerNet(seed=2)
    outputs = [
        encoder(net, length=5, keys=3),
        decoder(net, [300], window=100),
        transposed_cache(net, [73, 74]),
    ]
    assert kernels(net, outputs, target, tmp_path) == {"attention step": 3, "mask spans": 2}


def capped(net, length, keys, is_masked=True):
    """As Gemma 2 bounds its scores."""
    q, k, v = (net.data(1, 2, n, 12) for n in (length, keys, keys))

    def bounded(scores):
        scores = net.each("MUL", net.each("TANH", net.each("MUL", scores, 2)), 5)
        mask = causal(range(keys - length, keys), keys)
        return net.each("ADD", scores, net.given(mask)) if is_masked else scores

    return net.attention(q, k, v, bounded)


@pytest.mark.parametrize("target", TARGETS[1::2])
def test_capped_scores(target, tmp_path):
    net = TransformerNet(seed=10)
    outputs = [capped(net, n, 270, is_masked) for n in (2, 19) for is_masked in (False, True)]
    found = kernels(net, outputs, target, tmp_path)
    assert found["attention"] == found["attention step"] == 2


@pytest.mark.parametrize("length", [2, 9])
def test_rows_that_are_wholly_masked(length, tmp_path):
    net = TransformerNet(seed=3)
    q, k, v = (net.data(1, 2, n, 8) for n in (length, 19, 19))
    shown = causal(range(-1, length - 1), 19) == 0
    flags, padding = net.given(shown), net.given(np.float32([0] * 11 + [-1e4] * 8))

    def adding(hidden):
        mask = net.given(np.where(shown, 0, hidden).astype(np.float32))
        return lambda scores: net.each("ADD", scores, mask)

    def selecting(scores):
        return net.each("SELECT_V2", flags, scores, -1e4, dtype="float32")

    def without_nan(scores):
        weights = net.softmax(scores)
        is_nan = net.each("NOT_EQUAL", weights, weights, dtype="bool")
        return net.each("SELECT_V2", is_nan, 0, weights, dtype="float32")

    outputs = [
        *(net.attention(q, k, v, x) for x in (adding(-np.inf), adding(LOWEST), selecting)),
        net.attention(q, k, v, adding(-np.inf), without_nan),
        net.attention(q, k, v, lambda scores: net.each("ADD", padding, scores)),
    ]

    def plain(model, inputs):  # LiteRT clamps minus infinity as it adds, and so has no NaN.
        return run_guarded(*build(model, HOST, tmp_path / "plain", optimize=False), inputs)

    (tmp_path / "plain").mkdir()
    found = kernels(net, outputs, HOST, tmp_path, plain_kernels=1, reference=plain)
    assert found["attention"] + found["attention step"] == 5


@pytest.mark.parametrize("positions", [[130], range(120, 131)])
def test_keys_that_the_mask_hides_are_not_read(positions, tmp_path):
    net = TransformerNet(seed=4)
    model = net.build(decoder(net, positions, keys=512, window=40))
    expected = reference_outputs(model, net.arrays)
    for cache in net.arrays[1:3]:
        cache[:, :64] = cache[:, 192:] = np.nan
    assert_matches(run_guarded(*build(model, HOST, tmp_path), net.arrays), expected)


def test_what_only_resembles_attention_is_left_alone(tmp_path):
    net = TransformerNet(seed=5)
    q, k, v, mask = *(net.data(1, 2, 9, 8) for _ in range(3)), net.data(9, 9)
    seen = net.softmax(net.matmul(q, k, adjoint=True))
    outputs = [
        seen,
        net.matmul(seen, v),
        net.attention(q, k, v, lambda x: net.each("MUL", net.each("ADD", x, mask), 2)),
        net.attention(
            q, k, v, lambda x: net.each("ADD", x, mask, fused_activation_function="RELU")
        ),
        net.attention(q, k, v, lambda x: net.each("MUL", x, mask)),
        net.attention(q, k, v, lambda x: net.transpose(x, 0, 1, 3, 2)),
        net.attention(q, k, v, lambda x: net.each("TANH", net.each("ADD", x, mask))),
        net.attention(q, k, v, lambda x: net.each("TANH", net.each("TANH", x))),
    ]
    assert not kernels(net, outputs, HOST, tmp_path)["attention"]


@pytest.mark.parametrize("target", TARGETS)
def test_normalizations(target, tmp_path):
    net = TransformerNet(seed=6)
    each, x = net.each, net.given(net.random((2, 3, 43), "float32") * 3 + 5)
    gain, bias = (net.constant(net.random((43,), "float32")) for _ in range(2))
    mean = net.mean(x)
    centred = each("SUB", x, mean)
    inverse = each("RSQRT", each("ADD", net.mean(each("SQUARED_DIFFERENCE", x, mean)), 1e-3))
    factor = each("MUL", inverse, gain)
    outputs = [
        each("DIV", centred, each("SQRT", each("ADD", net.mean(each("POW", centred, 2)), 0.5))),
        each("ADD", each("MUL", x, inverse), each("SUB", 0, each("MUL", mean, inverse))),
        each("ADD", each("MUL", x, factor), each("SUB", bias, each("MUL", mean, factor))),
        each(
            "MUL", each("MUL", x, each("RSQRT", each("ADD", net.mean(each("MUL", x, x)), 2))), gain
        ),
    ]
    assert kernels(net, outputs, target, tmp_path) == {"normalize": 4}


def test_what_only_resembles_a_normalization_is_left_alone(tmp_path):
    net = TransformerNet(seed=7)
    each, x, other = net.each, net.data(6, 6), net.data(6, 6)

    def inverse(means):
        return each("RSQRT", each("ADD", means, 0.1))

    squares = each("MUL", x, x)
    outputs = [
        each("MUL", other, inverse(net.mean(squares))),
        each("MUL", x, net.reshape(inverse(net.mean(squares)), 1, 6)),
        each("MUL", x, inverse(net.reshape(net.op("MEAN", squares, [0], shape=(6,)), 6, 1))),
        each("MUL", x, inverse(net.mean(each("SQUARED_DIFFERENCE", x, net.mean(x))))),
        each("MUL", each("SUB", x, net.mean(x)), inverse(net.mean(squares))),
    ]
    assert not kernels(net, outputs, HOST, tmp_path)["normalize"]


@pytest.mark.parametrize("target", TARGETS[::3])
def test_rotary_embedding_takes_its_heads_where_they_lie(target, tmp_path):
    net = TransformerNet(seed=8)
    each, x = net.each, net.heads(net.part(net.data(2, 5, 70), 4, 66), 3)
    first, second = net.part(x, 0, 11), net.part(x, 11, 11)
    cos, sin, wide_cos, wide_sin = (net.data(5, n) for n in (11, 11, 22, 22))
    halves = (
        each("SUB", each("MUL", first, cos), each("MUL", second, sin)),
        each("ADD", each("MUL", second, cos), each("MUL", first, sin)),
    )
    turned = net.join(each("NEG", second), first)
    outputs = [
        net.transpose(net.join(*halves), 0, 2, 1, 3),
        each("ADD", each("MUL", x, wide_cos), each("MUL", turned, wide_sin)),
    ]
    assert kernels(net, outputs, target, tmp_path) == {"rotate": 2}


def test_layers_with_knobs_have_plain_bodies_for_tuning(tmp_path, monkeypatch):
    fast = pipeline.best_kernel

    def plain_if_tunable(group, target, **options):
        is_tunable = isinstance(group.head.layer, Attention | CompressedMatMul)
        return plain_kernel(group) if is_tunable else fast(group, target, **options)

    monkeypatch.setattr(pipeline, "best_kernel", plain_if_tunable)
    net = TransformerNet(seed=9)
    blocks = net.expanded(weights(net, (256, 256), zero_point=9))
    outputs = [
        encoder(net),
        decoder(net, range(9, 20), keys=30),
        capped(net, 9, 11),
        net.times(net.data(3, 256), blocks),
    ]
    kernels(net, outputs, HOST, tmp_path, plain_kernels=4)


def test_no_score_matrix_is_held(tmp_path):
    net = TransformerNet()
    model = net.build(encoder(net, length=1000, keys=1000))
    manifest = armlet.compile(model, output=tmp_path / "net", self_test=False).manifest
    assert manifest.workspace_bytes < 200_000


@pytest.mark.parametrize("target", ["cortex-a55", HOST])
def test_a_residual_joins_a_product_of_flattened_rows(target, tmp_path):
    """Converters also leave the gain of a normalization on the residual's side."""
    net = TransformerNet(seed=9)
    gain, bias = (net.random((260,), "float32") for _ in range(2))
    residual = net.each("ADD", net.each("MUL", net.data(1, 15, 260), gain), bias)
    y = net.each("ADD", net.dense(net.data(15, 256), 260), residual)
    assert sum(kernels(net, [y], target, tmp_path).values()) == 1
