"""Time NNAPI's GENERATE_PROPOSALS as it grows, and DETECTION_POSTPROCESSING beside LiteRT's.

Each runs on one thread, and the fastest run counts. The two post-processors get the same inputs and
must find the same detections. The exit status is 1 if they do not, or if LiteRT's is faster.
"""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import armlet

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

_BOXES, _CLASSES, _DETECTIONS, _OVERLAP = 1917, 91, 100, 0.6
_SCALES = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}

Measured = tuple[list[np.ndarray], float]
"""The outputs, and the milliseconds of the fastest run."""


def fastest(run: Callable[[], object], seconds: float) -> float:
    best, end = math.inf, time.perf_counter() + seconds
    while time.perf_counter() < end or best == math.inf:
        start = time.thread_time()  # So that other work on the machine does not count.
        run()
        best = min(best, time.thread_time() - start)
    return 1000 * best


def with_armlet(operation: str, inputs: Sequence[Any], integers: int, seconds: float) -> Measured:
    """The outputs are scores, boxes and then `integers` more."""
    from support.nnapi import output, single

    model, arrays = single(operation, *inputs, out=[output()] * 2 + [output("int32")] * integers)
    with (
        tempfile.TemporaryDirectory(prefix="armlet-") as folder,
        armlet.compile(model, output=Path(folder, "net")).open() as session,
    ):
        return session.run(*arrays), fastest(lambda: session.run(*arrays), seconds)


def with_litert(
    arrays: Sequence[np.ndarray], regular: bool, least: float, seconds: float
) -> Measured:
    from ai_edge_litert.interpreter import Interpreter
    from flatbuffers import flexbuffers

    from support.tflite_builder import Net

    options = _SCALES | {
        "num_classes": _CLASSES - 1,
        "use_regular_nms": regular,
        "max_detections": _DETECTIONS,
        "detections_per_class": _DETECTIONS,
        "max_classes_per_detection": 1,
        "nms_score_threshold": least,
        "nms_iou_threshold": _OVERLAP,
    }
    net = Net()
    inputs = [net.input(array.shape) for array in arrays]
    operator, stored = "CUSTOM:TFLite_Detection_PostProcess", flexbuffers.Dumps(options)
    model = net.build(*net.add_operator(operator, inputs, ["float32"] * 4, stored))
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(details["index"], array)
    duration = fastest(interpreter.invoke, seconds)
    return [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()], duration


def proposals(seconds: float) -> None:
    print("| Anchors | Before suppression | After | Armlet, ms |\n|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    sides = [(size * r**0.5, size / r**0.5) for size in (64, 128, 256, 512) for r in (0.5, 1, 2)]
    anchors = np.array([(-w / 2, -h / 2, w / 2, h / 2) for w, h in sides], np.float32)
    for height, width in ((25, 50), (50, 100), (100, 200)):
        scores = rng.random((1, height, width, len(anchors)), np.float32)
        deltas = rng.normal(0, 0.2, (1, height, width, anchors.size)).astype(np.float32)
        size, before = np.array([[16 * height, 16 * width]], np.float32), scores.size // 10
        inputs = scores, deltas, anchors, size, 16.0, 16.0, before, 300, 0.7, 16.0, False
        found, duration = with_armlet("GENERATE_PROPOSALS", inputs, 1, seconds)
        print(f"| {scores.size:,} | {before:,} | {len(found[0])} | {duration:.2f} |", flush=True)


def postprocessing(seconds: float) -> bool:
    print("| Suppression | Threshold | Detections | Armlet, ms | LiteRT, ms | Same results |")
    print("|---|--:|--:|--:|--:|---|")
    rng = np.random.default_rng(0)
    logits = rng.normal(-5, 1.5, (1, _BOXES, _CLASSES))
    scores = (1 / (1 + np.exp(-logits))).astype(np.float32)
    deltas = rng.normal(0, 1, (1, _BOXES, 4)).astype(np.float32)
    anchors = rng.uniform((0, 0, 0.1, 0.1), (1, 1, 0.6, 0.6), (_BOXES, 4)).astype(np.float32)
    passed = True
    for regular, least in ((False, 0.3), (False, 1e-8), (True, 0.3), (True, 1e-8)):
        settings = *_SCALES.values(), regular, _DETECTIONS, 1, _DETECTIONS, least, _OVERLAP, False
        inputs = scores, deltas, anchors, *settings
        ours, duration = with_armlet("DETECTION_POSTPROCESSING", inputs, 2, seconds)
        theirs, rival = with_litert((deltas, scores, anchors), regular, least, seconds)
        pairs = zip(ours, (theirs[k] for k in (2, 0, 1, 3)), strict=True)
        same = all(np.allclose(a, b, atol=1e-5) for a, b in pairs)
        cells = "each class" if regular else "best class", least, ours[3][0], f"{duration:.3f}"
        row = " | ".join(map(str, (*cells, f"{rival:.3f}", "yes" if same else "NO")))
        print(f"| {row} |", flush=True)
        passed &= same and duration <= rival
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="of timing for each figure")
    seconds = parser.parse_args().seconds
    proposals(seconds)
    print()
    return 0 if postprocessing(seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
