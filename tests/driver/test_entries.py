"""Artifacts with several entries and tied state, through every verb."""

import importlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import armlet
from armlet.artifact import digests
from armlet.artifact.c import source
from armlet.verification.self_test import SelfTest
from support.boards import Lab
from support.command_line import command_runner
from support.entries import (
    CACHE,
    CAPACITY,
    WIDTH,
    WORDS,
    Signatures,
    conversation,
    counter,
    decoder,
    reference_turns,
)
from support.microcontrollers import require_board
from support.opencl_driver import require_opencl
from support.programs import require, require_qemu
from support.reference import assert_matches, reference_outputs
from support.tflite_builder import Net

CHAT = Path(__file__).parents[2] / "examples" / "chat"
MODEL, TURNS = decoder(), conversation()
CACHE_BYTES = 4 * CAPACITY * WIDTH


@pytest.fixture(scope="module")
def model():
    return armlet.load(MODEL, signature="*", state=CACHE)


@pytest.fixture(scope="module")
def artifact(model, tmp_path_factory):
    return armlet.compile(model, output=tmp_path_factory.mktemp("entries") / "lm", name="lm")


def converse(session):
    for (name, inputs), expected in zip(TURNS, reference_turns(MODEL, TURNS), strict=True):
        assert_matches(session.entries[name].run(**inputs), expected)


def check_failures(session):
    """The caches outlast a run that fails before it writes them."""
    first, (_, last) = TURNS[:-1], TURNS[-1]
    decode = session.entries["decode"]
    for name, inputs in first:
        session.entries[name].run(**inputs)
    with pytest.raises(armlet.RunError, match="out of range"):
        decode.run(np.int32([[WORDS]]), np.int32([0]))
    assert_matches(decode.run(**last), reference_turns(MODEL, TURNS)[-1])


@pytest.mark.parametrize("device", [None, "process"])
def test_entries_share_the_caches(artifact, device):
    with artifact.open(device) as session:
        converse(session)
        session.reset()
        check_failures(session)
    assert artifact.manifest.state_bytes == 2 * CACHE_BYTES
    assert [x.name for x in artifact.entries["decode"].outputs] == ["logits"]


def test_no_copy_of_a_cache_is_made(artifact):
    assert max(x.size for x in artifact.entries["prefill"].buffers) < CACHE_BYTES
    for entry in artifact.entries.values():
        assert not [x for x in entry.calls if x.layers[0].startswith("next")]


@pytest.mark.parametrize(
    ("options", "device"),
    [
        ({"optimize": False}, None),
        ({"gpu": "opencl"}, None),
        ({"target": "cortex-m4"}, "qemu"),
    ],
)
def test_other_builds(model, options, device, tmp_path, monkeypatch):
    if "gpu" in options:
        require_opencl(monkeypatch)
    if device:
        require_board()
    artifact = armlet.compile(model, output=tmp_path, self_test=False, **options)
    with artifact.open(device) as session:
        converse(session)
        session.reset()
        check_failures(session)


def test_resource_variables_pass_between_signatures(tmp_path):
    x = np.float32([1, 10, 100])
    turns = [(name, {"x": x}) for name in ("add", "peek", "twice", "add", "store", "peek", "add")]
    artifact = armlet.compile(armlet.load(counter(), signature="*"), output=tmp_path)
    with artifact.open() as session:
        for (name, inputs), right in zip(turns, reference_turns(counter(), turns), strict=True):
            assert_matches(session.entries[name].run(**inputs), right)
        session.reset()
        assert_matches(session.run(x), [x * np.float32([1, 2, 3])])


def test_verify(model, artifact):
    found = armlet.verify(model, artifact=artifact, reference="litert", runs=2)
    assert found.passed and not found.notes and found.runs == 2
    assert {x.entry for x in found.layers} == {"prefill", "decode"}
    assert [(x.entry, x.name) for x in found.outputs] == [("decode", "logits")]


def test_verify_names_the_entry_that_differs(model, tmp_path):
    other = armlet.load(decoder(seed=1), signature="*", state=CACHE)
    found = armlet.verify(model, artifact=armlet.compile(other, output=tmp_path, self_test=False))
    assert found.verdict().startswith("in entry 'decode', output 'logits' differs")


def test_the_self_test_runs_every_entry(artifact):
    test = SelfTest.read(artifact.path, artifact.manifest)
    assert (test.entries, len(test.outputs), all(test.outputs)) == ([0, 1], 1, True)
    with artifact.open() as session:
        test.check(session)
        wrong = SelfTest("positive", 0, 1, test.outputs, [1])
        with pytest.raises(armlet.DeviceError, match="output 'logits' of 'decode' differs"):
            wrong.check(session)


def test_code_for_every_core_on_a_board_and_under_qemu(model, tmp_path):
    require_qemu("aarch64")
    artifact = armlet.compile(model, "aarch64", tmp_path)
    with Lab() as lab:
        device = lab.ssh_board().device
        armlet.deploy_artifact(artifact, device, "lm")  # It raises if the self-test fails.
        with artifact.open(device) as session:
            converse(session)
    with artifact.open("qemu:cortex-a76") as session:
        converse(session)
        calls = session.manifest.entries["decode"].calls
        assert calls == next(
            x.calls for x in artifact.entries["decode"].variants if x.core == "cortex-a76"
        )
        assert session.entries["decode"].time_calls(TURNS[1][1]).shape == (1, len(calls))


def test_entries_of_any_name_in_cpp(factory, tmp_path):
    keys, file = ["a b", "a-b", "2", "é */\n#error", "run", "*"], Signatures()
    for number, key in enumerate(keys):

        def adding(net, number=number):
            return {"x": (x := net.input((1,), "int32"))}, {"y": net.same("ADD", x, number)}

        file.add(key, adding)
    model = armlet.load(file.file(), signature=keys)
    artifact = armlet.compile(model, output=tmp_path, name="net", self_test=False)
    program = """
    #include <stdio.h>
    #include "net.h"
    int main() {
      int32_t x[net_a_b_INPUT_0_ELEMENTS] = {10}, y[net_run_OUTPUT_0_ELEMENTS];
      const void *in[] = {x};
      void *out[] = {y};
      net_session *s;
      if (net_create(NULL, &s) || net_run_a_b_1(s, in, out)) return 1;
      printf("%d %s %d ", (int)*y, net_outputs_2[0].name, net_invoke(s, 6, in, out, NULL));
      if (net_invoke(s, net_ENTRY_INDEX_e_error, in, out, NULL)) return 1;
      printf("%d %s", (int)*y, net_entry_points[net_ENTRY_COUNT - 3].name);
    }
    """
    assert factory.run_with_gcc(program, [artifact], language="c++") == f"11 y 1 13 {keys[3]}"


def test_the_command_line(artifact, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    run, (_, inputs) = command_runner(monkeypatch, capfd), TURNS[1]
    Path("lm.tflite").write_bytes(MODEL)
    np.savez("step.npz", **inputs)
    (right,) = reference_turns(MODEL, TURNS[1:2])

    found = run("inspect lm.tflite --signature decode --signature prefill --state 'cache_*' --json")
    assert {k: len(x["inputs"]) for k, x in found.json()["entries"].items()} == {
        "decode": 2,
        "prefill": 2,
    }
    assert run(["run", artifact.path, "step.npz", "--entry", "decode", "-o", "y.npy"]).status == 0
    assert_matches([np.load("y.npy")], right)
    assert "Entry 'decode':" in run(["inspect", artifact.path]).out
    for verb, options in (("bench", ()), ("profile", ("--no-peak",))):
        found = run([verb, artifact.path, "--entry", "decode", "--runs", 2, "--json", *options])
        assert found.json()["entry"] == "decode"
    assert len(found.json()["layers"]) == len(artifact.entries["decode"].calls)
    failed = run(["run", artifact.path, "--entry", "encode"])
    assert failed.status == 1 and "it has 'prefill', 'decode'" in failed.err


def test_the_generated_python_module(artifact, monkeypatch):
    monkeypatch.syspath_prepend(artifact.path)
    lm = importlib.import_module("lm")
    assert [x.shape for x in lm.entries["decode"].outputs] == [(1, WORDS)]
    with lm.Session() as session:
        converse(session)


def greedy(prompt):
    """Until the context is full, by LiteRT, a token at a time."""
    tokens = list(prompt)
    while len(tokens) <= CAPACITY:
        steps = [
            {"tokens": np.int32([[x]]), "input_pos": np.int32([k])} for k, x in enumerate(tokens)
        ]
        tokens.append(int(reference_turns(MODEL, [("decode", x) for x in steps])[-1][0].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("length", [1, 3, 5, 10, CAPACITY])
def test_the_chat_example_reads_any_prompt_and_stops_when_full(artifact, length, monkeypatch):
    monkeypatch.syspath_prepend(CHAT)
    module, prompt = importlib.import_module("conversation"), [k * 7 % WORDS for k in range(length)]
    with artifact.open() as session:
        chat, written = module.Conversation(session, CAPACITY), []
        if earlier_turn := prompt[: length // 5]:
            chat.read(earlier_turn)
        with pytest.raises(module.ContextFull):
            for token in chat.reply(chat.read(prompt[chat.position :]), end=-1):
                written.append(token)
    assert written == greedy(prompt)


def test_the_chat_examples_c_program(artifact, tmp_path):
    flags = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{artifact.path}"
    sizes = f"-DCONTEXT={CAPACITY}", "-DEND_OF_TURN=-1"
    files = CHAT / "generate.c", artifact.path / "liblm.a", "-lm", "-pthread"
    subprocess.run([require("gcc"), *flags, *sizes, *files], cwd=tmp_path, check=True)
    prompt = [3, 1, 4, 1, 5, 8, 2]
    done = subprocess.run([tmp_path / "a.out", *map(str, prompt)], capture_output=True, text=True)
    assert list(map(int, done.stdout.split())) == greedy(prompt)
    assert done.returncode == 1 and "The context is full" in done.stderr


def test_a_module_keeps_the_entries_and_their_state(model, tmp_path):
    again = armlet.load(model.to_relax(), signature="*")
    with armlet.compile(again, output=tmp_path, self_test=False).open() as session:
        converse(session)


def recognizer(width):
    """A convolution and a product for each column, and the places of the positive results."""
    net = Net(seed=2)
    y = net.dense(net.conv(net.input((1, 1, width, 24), name="image"), 64, (1, 3)), 96)
    places = net.op("WHERE", net.op("GREATER", y, 2.0, dtype="bool"), dtype="int64")
    return net.build(y, places), net.random_inputs()


@pytest.fixture(scope="module")
def widths(tmp_path_factory):
    model = armlet.load(recognizer(1)[0], {"image": [(1, 1, n, 24) for n in (1, 5, 40)]})
    return armlet.compile(model, output=tmp_path_factory.mktemp("widths") / "ocr", name="ocr")


@pytest.mark.parametrize("device", [None, "process"])
def test_a_session_runs_the_shape_that_it_is_given(widths, device):
    with widths.open(device) as session:
        for data, inputs in map(recognizer, (40, 1, 5)):
            assert_matches(session.run(*inputs), reference_outputs(data, inputs))
        with pytest.raises(
            armlet.InputError, match=r"(?s)\[1, 1, 7, 24\].*main_40: image \[1, 1, 40"
        ):
            session.run(image=np.zeros((1, 1, 7, 24), "f"))


def test_shapes_share_one_copy_of_the_weights(widths):
    assert widths.manifest.weight_bytes < 1.2 * 4 * (64 * 3 * 24 + 96 * 64)


def spotter(width):
    """Two convolutions and a product for each column that is left, in int8."""
    net = Net(seed=3)
    x = net.conv(
        net.input((1, 4, width, 10), "int8", 0.05, 3, name="sound"), 48, 3, padding="VALID"
    )
    y = net.dense(net.conv(x, 24, 2, padding="VALID"), 200)
    return net.build(y), net.random_inputs()


@pytest.mark.parametrize("target", ["cortex-a53", "cortex-a710", "cortex-m4", "cortex-m55"])
def test_one_row_packs_weights_as_many_rows_do(target, tmp_path):
    require_board() if "-m" in target else require_qemu("aarch64")

    def compiled(*widths):
        model = armlet.load(spotter(4)[0], {"sound": [(1, 4, n, 10) for n in widths]})
        return armlet.compile(model, target, tmp_path / str(len(widths)), self_test=False)

    artifact = compiled(4, 5, 30)
    smallest_layer = 48 * 3 * 3 * 10
    assert artifact.manifest.weight_bytes < compiled(30).manifest.weight_bytes + smallest_layer
    with artifact.open("qemu") as session:
        for data, inputs in (spotter(x.inputs[0].shape[2]) for x in artifact.entries.values()):
            assert_matches(session.run(*inputs), reference_outputs(data, inputs))


def test_the_largest_shape_may_have_the_shortest_rows(tmp_path):
    require_board()

    def strided(*shape):
        net = Net(seed=4)
        x = net.input(shape, "int8", 0.05, 3, name="image")
        return net.build(net.conv(x, 8, (1, 2), stride=2, padding="VALID")), net.random_inputs()

    shapes = [(1, 40, 3, 16), (1, 2, 8, 16)]
    model = armlet.load(strided(*shapes[0])[0], {"image": shapes})
    with armlet.compile(model, "cortex-m55", tmp_path, self_test=False).open("qemu") as session:
        for data, inputs in (strided(*shape) for shape in shapes):
            assert_matches(session.run(*inputs), reference_outputs(data, inputs))


def test_files_and_the_generated_module_pick_their_shape(widths, tmp_path, monkeypatch, capfd):
    data, inputs = recognizer(5)
    np.save(tmp_path / "x.npy", inputs[0])
    found = command_runner(monkeypatch, capfd)(["run", widths.path, tmp_path / "x.npy", "--json"])
    assert found.json()["outputs"][0]["shape"] == [5, 96]
    monkeypatch.syspath_prepend(widths.path)
    session = importlib.import_module("ocr").Session()
    assert_matches(session.run(*inputs), reference_outputs(data, inputs))
    with pytest.raises(ValueError, match="not one of"):
        session.run(inputs[0][:, :, :2])


def test_weights_that_lie_far_from_the_code(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_MOST_NEAR_BYTES", 0)
    net = Net()
    data, inputs = net.build(net.dense(net.input((1, 8)), 8)), net.random_inputs()
    with armlet.compile(data, output=tmp_path, self_test=False).open() as session:
        assert_matches(session.run(*inputs), reference_outputs(data, inputs))


def test_a_large_library_is_read_once_until_it_changes(factory, monkeypatch):
    monkeypatch.setattr(digests, "_LARGE_BYTES", 0)
    artifact, hashed, sha256 = factory.adder(), [], digests.sha256
    monkeypatch.setattr(digests, "sha256", lambda path: hashed.append(path) or sha256(path))
    artifact.open().close()
    assert not hashed
    library = artifact.path / "libnet.so"
    before = library.stat()
    with library.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"!")
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(armlet.ArtifactError, match="damaged"):
        artifact.open()
