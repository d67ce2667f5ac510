"""Writes a model in the JSON form."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from armlet.base.errors import OptionError
from armlet.frontend.nnapi.document import Document, Operand, Subgraph
from armlet.frontend.nnapi.json_form import FORMAT, VERSION

MOST_LISTED_BYTES = 1024
"""A larger constant goes in the file of weights, if there is one."""
_ALIGNMENT = 16


def save(document: Document, path: Path, inline: bool) -> None:
    """Unless `inline`, large constants go in a file beside it, if there are any."""
    weights = None if inline else bytearray()
    stored = to_mapping(document, weights)
    try:
        if weights:
            stored["weights"] = f"{path.name.removesuffix('.json')}.weights"
            (path.parent / stored["weights"]).write_bytes(weights)
        path.write_text(json.dumps(stored) + "\n", encoding="ascii")
    except OSError as error:
        raise OptionError(f"cannot write {error.filename or path}: {error.strerror}") from None


def to_mapping(document: Document, weights: bytearray | None = None) -> dict[str, Any]:
    """Large constants are appended to `weights`, if it is given."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "relaxed": document.relaxed,
        "main": _subgraph(document.main, weights),
        "referenced": [_subgraph(graph, weights) for graph in document.referenced],
    }


def _subgraph(graph: Subgraph, weights: bytearray | None) -> dict[str, Any]:
    return {
        "operands": [_operand(operand, weights) for operand in graph.operands],
        "operations": [
            {"type": x.type, "inputs": list(x.inputs), "outputs": list(x.outputs)}
            for x in graph.operations
        ],
        "inputs": list(graph.inputs),
        "outputs": list(graph.outputs),
    }


def _operand(operand: Operand, weights: bytearray | None) -> dict[str, Any]:
    fields = {
        "type": operand.type.name,
        "name": operand.name,
        "dims": list(operand.dims),
        "scale": operand.scale,
        "zero_point": operand.zero_point,
        "channel_scales": list(operand.channel_scales),
        "channel_dim": operand.channel_dim,
        "omitted": operand.omitted,
    }
    stored: dict[str, Any] = {key: value for key, value in fields.items() if value}
    if operand.subgraph is not None:
        stored["subgraph"] = operand.subgraph
    if operand.value is None:
        return stored
    if weights is None or operand.value.nbytes <= MOST_LISTED_BYTES:
        stored["value"] = list(map(_number, operand.value.tolist()))
    else:
        weights += bytes(-len(weights) % _ALIGNMENT)
        stored["offset"] = len(weights)
        weights += operand.value.tobytes()
    return stored


def _number(value: float) -> float | str:
    if isinstance(value, bool):
        return int(value)
    return value if math.isfinite(value) else str(value)
