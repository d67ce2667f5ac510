"""The fields of an Arm NN file that Armlet reads. Each layer's descriptor stands beside it."""

from __future__ import annotations

import struct

from armlet.frontend.flatbuffer import (
    Child,
    Children,
    Field,
    String,
    Table,
    Vector,
    boolean,
    integer,
    real,
    require_span,
)

IDENTIFIER = b"ARMN"
"""Declared, but Arm NN's serializer never writes it."""

UNKNOWN_RANK, RANKED, SCALAR = range(3)

_CONNECTION = struct.Struct("<II")


class TensorInfo(Table):
    shape = Vector(0, "uint32")
    type = integer(1, "int8")
    scale = real(2, 1.0)
    zero_point = integer(3)
    scales = Vector(4, "float32")
    axis = integer(5, "uint32")
    dimensionality = integer(6, "uint32", RANKED)
    size_is_known = Vector(7, "uint8")


class Payload(Table):
    """Raw bits, in words of the width that `ConstTensor.payload_member` tells."""

    words_of_1 = Vector(0, "uint8")
    words_of_2 = Vector(0, "uint16")
    words_of_4 = Vector(0, "uint32")
    words_of_8 = Vector(0, "uint64")


class ConstTensor(Table):
    info = Child(0, TensorInfo)
    payload_member = integer(1, "uint8")
    payload = Child(2, Payload)


class Connection(Field[tuple[int, int] | None]):
    """The index of a layer, and that of one of its output slots."""

    def _read(self, data: bytes, position: int) -> tuple[int, int]:
        require_span(data, position, _CONNECTION.size)
        layer, slot = _CONNECTION.unpack_from(data, position)
        return layer, slot


class InputSlot(Table):
    index = integer(0, "uint32")
    source = Connection(1, None)
    is_overridden = boolean(2)
    override = Child(3, TensorInfo)


class OutputSlot(Table):
    index = integer(0, "uint32")
    info = Child(1, TensorInfo)


class LayerBase(Table):
    index = integer(0, "uint32")
    name = String(1)
    inputs = Children(3, InputSlot)
    outputs = Children(4, OutputSlot)


class Layer(Table):
    """What every layer but Input and Output starts with. Most then have a descriptor."""

    base = Child(0, LayerBase)
    descriptor = Child(1, Table)


class Binding(Table):
    base = Child(0, LayerBase)
    id = integer(1)


class BoundLayer(Table):
    binding = Child(0, Binding)


class AnyLayer(Table):
    member = integer(0, "uint8")
    layer = Child(1, Layer)


class Versions(Table):
    binding_ids = integer(0, "uint32")
    """With 0, the network lists its ports by their layers' indices, not by binding ids."""
    weights_layout = integer(1, "uint32")
    """With 0, depthwise weights are MIHW, not 1HWO."""
    constants_as_inputs = integer(2, "uint32")
    """One release sets it and still keeps weights in the layer, so only the layer can tell."""


class Network(Table):
    layers = Children(0, AnyLayer)
    input_ids = Vector(1)
    output_ids = Vector(2)
    versions = Child(3, Versions)
