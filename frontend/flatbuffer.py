"""A FlatBuffers reader that checks every offset. A format lists its fields in `Table` classes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar

import numpy as np
from flatbuffers import encode
from flatbuffers import number_types as numbers

from armlet.base.errors import ModelError

T = TypeVar("T")
TableT = TypeVar("TableT", bound="Table")

_OFFSET = numbers.UOffsetTFlags.bytewidth
_SLOT = numbers.VOffsetTFlags.bytewidth
_HEADER_SLOTS = 2  # A vtable starts with its own size and its table's.


def require_span(data: bytes, start: int, size: int) -> None:
    if start < 0 or start + size > len(data):
        raise ModelError(
            f"the file is truncated or damaged: it has {len(data):,} bytes, "
            f"and refers to byte {start + size:,}"
        )


def _number(data: bytes, position: int, kind: Any) -> Any:
    require_span(data, position, kind.bytewidth)
    return encode.Get(kind.packer_type, data, position)


def _follow(data: bytes, position: int) -> int:
    return position + int(_number(data, position, numbers.UOffsetTFlags))


def _elements(data: bytes, position: int, width: int) -> tuple[int, int]:
    """The start and length of the vector that the offset at `position` leads to."""
    vector = _follow(data, position)
    length = _number(data, vector, numbers.UOffsetTFlags)
    require_span(data, vector + _OFFSET, length * width)
    return vector + _OFFSET, length


class Table:
    """Fields are read when they are asked for. With no position, each has its default."""

    def __init__(self, data: bytes = b"", position: int | None = None) -> None:
        self._data, self._position = data, position

    @classmethod
    def root(cls, data: bytes) -> Self:
        return cls(data, _follow(data, 0))

    def view(self, kind: type[TableT]) -> TableT:
        """This table with the fields of `kind`, for a member of a union."""
        return kind(self._data, self._position)

    def _locate(self, slot: int) -> int | None:
        if self._position is None:
            return None
        vtable = self._position - _number(self._data, self._position, numbers.SOffsetTFlags)
        entry = (_HEADER_SLOTS + slot) * _SLOT
        if entry >= _number(self._data, vtable, numbers.VOffsetTFlags):
            return None
        offset = _number(self._data, vtable + entry, numbers.VOffsetTFlags)
        return self._position + offset if offset else None


class Field(ABC, Generic[T]):
    def __init__(self, slot: int, default: T) -> None:
        self._slot, self._default = slot, default

    @abstractmethod
    def _read(self, data: bytes, position: int) -> T: ...

    def __get__(self, table: Table, owner: type) -> T:
        position = table._locate(self._slot)
        return self._default if position is None else self._read(table._data, position)


class Scalar(Field[T]):
    def __init__(self, slot: int, kind: Any, default: T) -> None:
        super().__init__(slot, default)
        self._kind = kind

    def _read(self, data: bytes, position: int) -> T:
        value: T = _number(data, position, self._kind)
        return value


def integer(slot: int, dtype: str = "int32", default: int = 0) -> Scalar[int]:
    return Scalar(slot, getattr(numbers, f"{dtype.capitalize()}Flags"), default)


def boolean(slot: int, default: bool = False) -> Scalar[bool]:
    return Scalar(slot, numbers.BoolFlags, default)


def real(slot: int, default: float = 0.0) -> Scalar[float]:
    return Scalar(slot, numbers.Float32Flags, default)


class String(Field[str]):
    def __init__(self, slot: int) -> None:
        super().__init__(slot, "")

    def _read(self, data: bytes, position: int) -> str:
        start, length = _elements(data, position, 1)
        return data[start : start + length].decode(errors="replace")


class Vector(Field[np.ndarray]):
    """Numbers, as a read-only view of the file."""

    def __init__(self, slot: int, dtype: str = "int32") -> None:
        self._dtype = np.dtype(dtype).newbyteorder("<")
        super().__init__(slot, np.empty(0, self._dtype))

    def _read(self, data: bytes, position: int) -> np.ndarray:
        start, length = _elements(data, position, self._dtype.itemsize)
        return np.frombuffer(data, self._dtype, length, start)


class Child(Field[TableT | None]):
    def __init__(self, slot: int, kind: type[TableT]) -> None:
        super().__init__(slot, None)
        self._kind = kind

    def _read(self, data: bytes, position: int) -> TableT:
        return self._kind(data, _follow(data, position))


class Tables(Generic[TableT]):
    """A vector of tables. Indices come from the file, so a bad one is the model's fault."""

    def __init__(self, kind: type[TableT], data: bytes, start: int, length: int) -> None:
        self._kind, self._data, self._start, self._length = kind, data, start, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[TableT]:
        return (self[index] for index in range(self._length))

    def __getitem__(self, index: int) -> TableT:
        if not 0 <= index < self._length:
            name = self._kind.__name__
            raise ModelError(f"the file is damaged: it refers to {name} {index} of {self._length}")
        return self._kind(self._data, _follow(self._data, self._start + index * _OFFSET))


class Children(Field[Tables[TableT]]):
    def __init__(self, slot: int, kind: type[TableT]) -> None:
        super().__init__(slot, Tables(kind, b"", 0, 0))
        self._kind = kind

    def _read(self, data: bytes, position: int) -> Tables[TableT]:
        return Tables(self._kind, data, *_elements(data, position, _OFFSET))
