"""Says what a file is, when it is not a model that Armlet reads."""

from __future__ import annotations

import re

_CONVERT = "convert it to TFLite"

# Patterns for a file's first bytes. The first that matches names it.
_KINDS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model; run 'git lfs pull'"),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype html|html)", "an HTML page; download the raw file"),
    (rb"\x89HDF", f"a Keras (HDF5) model; {_CONVERT}"),
    (rb"(\0\0)?PK\x03\x04", "a zip archive (such as .task, .keras or .pt); extract a TFLite file"),
    (rb"\x1f\x8b", "a gzip archive; extract the model from it"),
    (rb"\x08[\x03-\x0f][\x12\x1a\x28\x3a]", f"an ONNX model; {_CONVERT}"),
    (rb"\x89PNG|\xff\xd8\xff", "an image, not a model"),
    (rb"\x93NUMPY", "a NumPy array, not a model"),
    (rb"\x7fELF", "a compiled program or library, not a model"),
)


def describe(data: bytes) -> str:
    if not data:
        return "the file is empty"
    for pattern, kind in _KINDS:
        if re.match(pattern, data[:256]):
            return f"this is {kind}"
    if len(data) < 8:
        return f"the file is truncated: it has only {len(data)} bytes"
    return "this is not a TFLite model, which has the identifier TFL3, nor an Arm NN network"
