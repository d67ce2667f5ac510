"""Parses TorchScript's pickles into inert records. Nothing is imported, looked up or called."""

from __future__ import annotations

import io
import pickletools
from dataclasses import dataclass, field
from typing import TypeVar

from armlet.base.errors import ModelError

T = TypeVar("T")

_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE"}
_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True)
class Name:
    """A class or a function that the pickle mentions."""

    module: str
    name: str


@dataclass(eq=False)
class Call:
    """A call that the pickle asks for, which is never made."""

    function: Name
    arguments: tuple[object, ...] = field(repr=False)
    state: object = field(default=None, repr=False)
    """The attributes of the object that it would make."""


@dataclass(frozen=True, eq=False)
class External:
    """Refers to data outside the pickle."""

    key: object = field(repr=False)


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise ModelError(f"the pickle is damaged: {what} is missing or of the wrong kind")
    return value


def parse(data: bytes) -> object:
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(io.BytesIO(data)):
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (IndexError, KeyError):
        raise ModelError("the pickle is damaged: it uses a value that it has not made") from None
    except (ValueError, DeprecationWarning):  # A bad escape warns, and warnings may be errors.
        raise ModelError("the pickle is damaged or cut short") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[object] = []
        self._outer_stacks: list[list[object]] = []
        self._memo: dict[object, object] = {}

    def step(self, opcode: str, argument: object) -> None:
        match opcode:
            case "PROTO" | "STOP":
                pass
            case "MARK":
                self._outer_stacks.append(self.stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "APPENDS":
                items = self._pop_to_mark()
                expect(self.stack[-1], list, "a list").extend(items)
            case "SETITEMS":
                items = self._pop_to_mark()
                # Only names matter here, and hashing nested tuples can take exponential time.
                pairs = zip(items[::2], items[1::2], strict=True)
                named = {key: value for key, value in pairs if isinstance(key, str)}
                expect(self.stack[-1], dict, "a dictionary").update(named)
            case "BUILD":
                state = self.stack.pop()
                expect(self.stack[-1], Call, "an object").state = state
            case _:
                value = self._make(opcode, argument)
                self.stack.append(value)

    def _make(self, opcode: str, argument: object) -> object:
        if opcode in _LITERALS:
            return argument
        if opcode in _SINGLETONS:
            return _SINGLETONS[opcode]
        if opcode in _TUPLE_LENGTHS:
            return tuple([self.stack.pop() for _ in range(_TUPLE_LENGTHS[opcode])][::-1])
        match opcode:
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "GLOBAL":
                module, _, name = str(argument).partition(" ")
                return Name(module, name)
            case "REDUCE" | "NEWOBJ":
                arguments = expect(self.stack.pop(), tuple, "a list of arguments")
                return Call(expect(self.stack.pop(), Name, "a function's name"), arguments)
            case "BINPERSID":
                return External(self.stack.pop())
        raise ModelError(f"the pickle has the instruction {opcode}, which TorchScript never writes")

    def _pop_to_mark(self) -> list[object]:
        items, self.stack = self.stack, self._outer_stacks.pop()
        return items
