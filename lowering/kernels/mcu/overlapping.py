"""Orders Helium instructions so that they overlap.

One starts each cycle, but a vector instruction then holds its unit for two. So a loop is fastest
where loads, multiplications and the other arithmetic take turns.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

_REGISTER = re.compile(r"\b(?:r\d+|lr|q\d|sp)\b")
_STAYS = re.compile(r"\d+:|b\w* |le |dls |vctp")
_WRITE_PAIRS = "ldrd", "vmlaldava.s16", "vmlaldava.s32", "sqshll"


@dataclass(eq=False)
class _Instruction:
    text: str
    unit: str | None
    beats: int
    reads: set[str]
    writes: set[str]
    waits_for: int = 0
    followers: list[_Instruction] = field(default_factory=list)

    @classmethod
    def of(cls, text: str) -> _Instruction:
        name, registers = text.removeprefix("vpst; ").split()[0], _REGISTER.findall(text)
        is_vector = any(x[0] == "q" for x in registers)
        stores = "str" in name
        written = 0 if stores or name == "cmp" else 2 if name in _WRITE_PAIRS else 1
        writes = set(registers[:written])
        if address := re.search(r"\[(r\d+|sp)", text):
            unit = "memory"
            if text.endswith("!") or "], #" in text or (stores and address[1] == "sp"):
                writes.add(address[1])
        else:
            unit = "multiplier" if re.search("mul|mla|addv", name) else "arithmetic"
        unit_or_none = unit if is_vector or address else None
        return cls(text, unit_or_none, 1 + is_vector, set(registers), writes)


def overlap_units(lines: Sequence[str]) -> list[str]:
    """Of a routine in which no load reads what a store before it wrote, but on the stack."""
    stretches = groupby(lines, lambda line: bool(_STAYS.match(line)))
    return [x for stays, own in stretches for x in (own if stays else _ordered(list(own)))]


def _ordered(lines: Sequence[str]) -> list[str]:
    waiting = list(map(_Instruction.of, lines))
    _link(waiting)
    places = {x: k for k, x in enumerate(waiting)}
    work, free = Counter(x.unit for x in waiting if x.beats > 1), Counter[str | None]()
    ready, ordered, now = [x for x in waiting if not x.waits_for], [], 0

    def urgency(x: _Instruction) -> tuple[int, int, int, int]:
        """The busiest unit comes first, and scalar instructions fill the gaps."""
        return max(free[x.unit], now), -x.beats, -work[x.unit], places[x]

    while ready:
        ready.remove(chosen := min(ready, key=urgency))
        ordered.append(chosen.text)
        now = max(free[chosen.unit], now) + 1
        free[chosen.unit] = now - 1 + chosen.beats
        work[chosen.unit] -= chosen.beats > 1
        for follower in chosen.followers:
            follower.waits_for -= 1
            ready += [] if follower.waits_for else [follower]
    return ordered


def _link(instructions: Sequence[_Instruction]) -> None:
    writer: dict[str, _Instruction] = {}
    readers: dict[str, list[_Instruction]] = {}
    for x in instructions:
        earlier = {writer[name] for name in x.reads if name in writer}
        earlier.update(reader for name in x.writes for reader in readers.pop(name, ()))
        for other in earlier:
            other.followers.append(x)
        x.waits_for = len(earlier)
        writer |= dict.fromkeys(x.writes, x)
        for name in x.reads - x.writes:
            readers.setdefault(name, []).append(x)
