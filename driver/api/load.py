"""Reading a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from armlet.frontend.model import Model
from armlet.frontend.reading import read_model

Source = str | os.PathLike[str] | bytes
Shapes = Mapping[str | int, Sequence[int]]
Constants = Mapping[str | int, Any]


def load(
    source: Source,
    shapes: Shapes | None = None,
    constants: Constants | None = None,
    signature: str | None = None,
) -> Model:
    """Read and check a model.

    Args:
        source: A path, or the file's bytes. The content decides the format, not the suffix.
        shapes: The shapes of inputs, by name or position, where they differ from the file's.
        constants: Arrays that fix inputs at compile time, by name or position; `None` omits an
            optional input. These inputs leave `Model.inputs`.
        signature: Which of the model's signatures to read.

    Raises:
        ModelError: The file is missing or damaged, or (`UnsupportedError`) cannot be compiled.
    """
    return read_model(source, shapes, constants, signature)
