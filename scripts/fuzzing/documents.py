"""Damages what is not a flatbuffer: JSON by its values, and a zip archive by its members."""

from __future__ import annotations

import copy
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from armlet.frontend.nnapi.operand_types import OperandType
from armlet.frontend.nnapi.signatures import SIGNATURES

Pick = Callable[[Sequence[Any]], Any]
Number = Callable[[np.dtype, Any], np.ndarray]
"""A number of a type, to replace the given one."""
Place = tuple[Any, Any]
"""A list or an object, and a key in it."""

_STRANGERS: tuple[Any, ...] = (None, True, 0.5, 2**70, "", "nan", "../x", [], [[1]], {}, [{}])
_FIELDS: dict[str, Any] = {
    "omitted": True,
    "subgraph": 0,
    "value": [1],
    "offset": 0,
    "dims": [1],
    "scale": 0.5,
    "channel_scales": [0.5],
    "name": '*/ "\\ ??/ é',
}
_DEEP = ("dims", "value", "inputs", "scale", "type")
"""Damage to these gets furthest into the compiler."""
_MOST_ITEMS = 16


def change_json(data: bytes, pick: Pick, number: Number) -> tuple[bytes, str]:
    """The new file, and what was done."""
    root, places = json.loads(data), defaultdict(list)
    for field, place in _places(root, ""):
        places[field].append(place)
    field = pick([name for name in places for _ in range(6 if name in _DEEP else 1)])
    holder, key = pick(places[field])
    old, kind = holder[key], pick(("near",) * 9 + ("stranger", "removed", "everywhere"))
    if kind == "removed":
        del holder[key]
        return json.dumps(root).encode(), f"{field} {key} removed"
    new = pick(_STRANGERS) if kind == "stranger" else _near(old, pick, number)
    # One change in many places gets past the checks that they agree with each other.
    alike = [(x, k) for x, k in places[field] if x[k] == old]
    for target, slot in alike if kind == "everywhere" else [(holder, key)]:
        target[slot] = new
    return json.dumps(root).encode(), f"{field} {key} ({kind}) = {new!r:.100}"


def _places(node: Any, field: str) -> Iterator[tuple[str, Place]]:
    """Each with the name of the nearest field."""
    keys: Any = node if isinstance(node, dict) else ()
    if isinstance(node, list):
        keys = range(min(len(node), _MOST_ITEMS) if field == "value" else len(node))
    for key in keys:
        name = key if isinstance(key, str) else field
        yield name, (node, key)
        yield from _places(node[key], name)


def _near(old: Any, pick: Pick, number: Number) -> Any:
    """Another value of the same kind."""
    if isinstance(old, bool | int | float):
        kinds: dict[type, str] = {bool: "bool", int: "int64", float: "float32"}
        return number(np.dtype(kinds[type(old)]), old).item()
    if isinstance(old, str):
        return pick(list(SIGNATURES if old in SIGNATURES else OperandType.__members__))
    new = copy.deepcopy(old)
    if isinstance(old, dict):
        field = pick(list(_FIELDS))
        new[field] = _FIELDS[field]
    elif old:
        a, b = pick(range(len(old))), pick(range(len(old)))
        new[a : a + 1] = pick(([], [old[b]], [old[a], old[a]]))
    return new


def change_member(data: bytes, pick: Pick, number: Number) -> tuple[bytes, str]:
    """The archive's checksums stay right, so that the damage reaches what reads the member."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: bytearray(archive.read(name)) for name in archive.namelist()}
    programs = [name for name in members if name.endswith(("/data/0", "/data.pkl"))]
    name = pick([*members, *programs * 8])
    content = members[name]
    at, kind = pick(range(len(content) + 1)), pick(("word",) * 4 + ("byte", "byte", "gap", "cut"))
    if kind == "word":
        at &= ~3
        old = int.from_bytes(content[at : at + 4], "little", signed=True)
        content[at : at + 4] = number(np.dtype("<i4"), old).tobytes()
    elif kind == "byte":
        content[at : at + 1] = bytes([pick(range(256))])
    else:
        del content[at : None if kind == "cut" else at + 4]
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for member, stored in members.items():
            archive.writestr(zipfile.ZipInfo(member), bytes(stored))
    return result.getvalue(), f"a {kind} at {at} of {name}"
