"""Recurrent operators against LiteRT's reference kernels, over several runs in a row."""

# ruff: noqa: E501  (one line for each case)

from functools import partial as case

import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import armlet
from support.recurrent_models import (
    basic_lstm,
    bidirectional_lstm,
    bidirectional_rnn,
    lstm,
    rnn,
    svdf,
)
from support.reference import assert_matches
from support.tflite_builder import Net

RUNS = 5
ASYMMETRIC = {"asymmetricQuantizeInputs": True}

# fmt: off
CASES = {
    "lstm": case(lstm, kind="float", parts="short", batch=1),
    "lstm with every part": case(lstm, kind="float", parts="peephole projection norm", cellClip=0.8, projClip=0.3, activation="RELU6"),
    "lstm sequence cifg": case(lstm, kind="float", parts="cifg peephole projection unbiased", length=3, activation="RELU_N1_TO_1"),
    "lstm sequence diagonal": case(lstm, kind="float", parts="diagonal", length=3, timeMajor=True, diagonalRecurrentTensors=True),
    "lstm dynamic range": case(lstm, kind="int8", parts="peephole projection norm", projClip=0.4),
    "lstm dynamic range diagonal": case(lstm, kind="int8", parts="diagonal cifg", length=2, diagonalRecurrentTensors=True, **ASYMMETRIC),
    "lstm dynamic range uint8": case(lstm, kind="uint8", parts="peephole", length=2, batch=1),
    "lstm integer": case(lstm, kind="integer", parts="peephole", cell_bits=0, cells=70),
    "lstm integer with every part": case(lstm, kind="integer", parts="peephole projection norm", cellClip=0.9, projClip=0.5, cell_bits=6),
    "lstm integer sequence": case(lstm, kind="integer", parts="cifg norm", length=9, timeMajor=True, cells=64, cell_bits=2),
    "lstm integer sequence projection": case(lstm, kind="integer", parts="peephole projection unbiased", length=4, hidden=(0.004, -128)),
    "basic lstm": case(basic_lstm, kind="float", stateful=True),
    "basic lstm integer": case(basic_lstm, kind="integer", cells=200),
    "basic lstm integer stateful": case(basic_lstm, kind="integer", batch=1, stateful=True),
    "bidirectional lstm auxiliary": case(bidirectional_lstm, kind="float", parts="auxiliary cifg", mergeOutputs=True, cellClip=0.5),
    "bidirectional lstm separate": case(bidirectional_lstm, kind="float", parts="separate projection", timeMajor=False, projClip=0.2),
    "bidirectional lstm dynamic range": case(bidirectional_lstm, kind="int8", parts="auxiliary", **ASYMMETRIC),
    "rnn": case(rnn, kind="float", activation="NONE"),
    "rnn sign bit": case(rnn, kind="float", length=3, activation="SIGN_BIT"),
    "rnn dynamic range": case(rnn, kind="int8", length=3, timeMajor=True, **ASYMMETRIC),
    "bidirectional rnn auxiliary": case(bidirectional_rnn, kind="float", parts="auxiliary", mergeOutputs=True, activation="RELU"),
    "bidirectional rnn separate": case(bidirectional_rnn, kind="uint8", parts="separate", timeMajor=True),
    "bidirectional rnn dynamic range": case(bidirectional_rnn, kind="int8", mergeOutputs=True, **ASYMMETRIC),
    "svdf": case(svdf, kind="float", rank=3, activation="TANH"),
    "svdf without memory": case(svdf, kind="float", time=1, biased=False, activation="NONE"),
    "svdf dynamic range": case(svdf, kind="int8", rank=2, **ASYMMETRIC),
    "svdf integer": case(svdf, kind="integer", rank=2, filters=40, time=4),
}
# fmt: on


def reference_runs(model, runs):
    interpreter = Interpreter(
        model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    results = []
    for inputs in runs:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        results.append(
            [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]
        )
    return results


def build(make):
    net = Net(seed=1)
    return net.build(*make(net)), [net.random_inputs() for _ in range(RUNS)]


def assert_runs(session, runs, expected):
    for inputs, wanted in zip(runs, expected, strict=True):
        assert_matches(session.run(*inputs), wanted)


@pytest.mark.parametrize("name", CASES)
def test_matches_reference(name, tmp_path):
    model, runs = build(CASES[name])
    with armlet.compile(model, output=tmp_path / "net", name="net").open() as session:
        assert_runs(session, runs, reference_runs(model, runs))
