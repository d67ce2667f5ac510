"""Writes small Arm NN files for tests.

    net = Network()
    x = net.input(Info((1, 8), "uint8", scale=0.1, zero_point=128))
    y = net.layer("Activation", x, descriptor=(enum(4), 6.0, 0.0), output=x.info)
    data = net.build(y)

A table is a tuple of its fields in the order of their slots, with None for an absent one. Python's
integers take 32 bits, and its floats are float32. A list is a vector. The writer shares no field
tables with the reader, and `layers` may be edited to damage a file.
"""

import struct
from dataclasses import dataclass, field

import flatbuffers
import numpy as np

from armlet.frontend.armnn.operator_names import NAMES

enum = np.int8
NHWC, NCHW, NDHWC, NCDHW = map(enum, range(4))

_MEMBERS = {name: member for member, name in NAMES.items()}
_TYPES = {
    "float16": 0,
    "float32": 1,
    "int32": 3,
    "bool": 4,
    "uint8": 6,
    "int16": 7,
    "int8": 8,
    "int64": 10,
}


@dataclass(frozen=True)
class Info:
    shape: tuple | None
    """None is an unknown rank, () a scalar, and a size of None is unknown."""
    dtype: object = "float32"
    """Or the number of a type."""
    scale: object = 0.0
    """One, or a sequence with one for each index along `axis`."""
    zero_point: int = 0
    axis: int = 0

    def table(self):
        code = self.dtype if isinstance(self.dtype, int) else _TYPES[np.dtype(self.dtype).name]
        sizes = [1] if self.shape == () else self.shape or []
        per_axis = np.ndim(self.scale) > 0
        return (
            [int(size or 0) for size in sizes],
            enum(code),
            None if per_axis else float(self.scale),
            int(self.zero_point),
            np.array(self.scale, np.float32) if per_axis else None,
            self.axis,
            {None: 0, (): 2}.get(self.shape, 1),
            np.array([size is not None for size in sizes], np.uint8),
        )


def const_tensor(array, scale=0.0, zero_point=0, axis=0, member=None):
    """A table. `member` is the kind of its payload, where that is not to be the right one."""
    info = Info(array.shape, array.dtype, scale, zero_point, axis)
    member = array.itemsize.bit_length() if member is None else member
    return info.table(), np.uint8(member), (array.ravel().view(f"u{array.itemsize}"),)


@dataclass(frozen=True)
class Value:
    """An output slot, and perhaps the shape that its reader is to see it in."""

    layer: int
    slot: int
    info: Info
    override: Info | None = None


@dataclass
class StoredLayer:
    member: int
    index: int
    name: str
    inputs: list
    """For each slot, its index and its `Value` or None."""
    outputs: list
    fields: tuple = ()
    """Those after the base."""
    binding_id: int | None = None

    def table(self):
        inputs = [_input_slot(*slot) for slot in self.inputs]
        outputs = [(index, info.table()) for index, info in enumerate(self.outputs)]
        base = self.index, self.name, None, inputs, outputs
        first = base if self.binding_id is None else (base, self.binding_id)
        return np.uint8(self.member), (first, *self.fields)


def _input_slot(index, value):
    if value is None:
        return (index,)
    seen_as = value.override or value.info
    return index, struct.pack("<II", value.layer, value.slot), bool(value.override), seen_as.table()


@dataclass
class Network:
    versions: tuple | None = (1, 1, 1)
    """Of binding ids, of the layout of weights, and of constants as inputs."""
    layers: list = field(default_factory=list)

    def layer(self, operator, *inputs, output, descriptor=None, fields=(), name=None, id=None):
        """`output` is an `Info`, or a list of them; so is the result, of `Value`s."""
        index, infos = len(self.layers), output if isinstance(output, list) else [output]
        name = f"{operator}{index}".lower() if name is None else name
        member = _MEMBERS.get(operator, operator)
        rest = (descriptor, *fields)
        self.layers.append(StoredLayer(member, index, name, [*enumerate(inputs)], infos, rest, id))
        values = [Value(index, slot, info) for slot, info in enumerate(infos)]
        return values if isinstance(output, list) else values[0]

    def input(self, info, name=None, id=None):
        return self.layer("Input", output=info, name=name, id=self._binding_id(id))

    def output(self, value, name=None, id=None):
        self.layer("Output", value, output=[], name=name, id=self._binding_id(id))

    def constant(self, array, scale=0.0, zero_point=0, axis=0, member=None):
        stored = const_tensor(array, scale, zero_point, axis, member)
        info = Info(array.shape, array.dtype, scale, zero_point, axis)
        return self.layer("Constant", descriptor=stored, output=info)

    def _binding_id(self, given):
        """Sparse, as those of Arm NN's own parsers are."""
        return 256 * (len(self.layers) + 1) if given is None else given

    def ids(self, operator):
        bound = [layer for layer in self.layers if layer.member == _MEMBERS[operator]]
        by_id = self.versions and self.versions[0]
        return [layer.binding_id if by_id else layer.index for layer in bound]

    def build(self, *outputs, input_ids=None, identifier=None):
        for value in outputs:
            self.output(value)
        layers = [layer.table() for layer in self.layers]
        root = layers, input_ids or self.ids("Input"), self.ids("Output"), self.versions
        builder = flatbuffers.Builder()
        builder.Finish(_write(builder, root), file_identifier=identifier)
        return bytes(builder.Output())


def _write(builder, value):
    """The offset of a table, a vector or a string."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, tuple):
        return _write_table(builder, value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if not any(isinstance(element, tuple) for element in value):
        return builder.CreateNumpyVector(np.array(value, np.int32))
    offsets = [_write(builder, element) for element in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _write_table(builder, fields):
    offsets = {
        slot: _write(builder, value)
        for slot, value in enumerate(fields)
        if isinstance(value, str | tuple | list | np.ndarray)
    }
    builder.StartObject(len(fields))
    for slot, value in enumerate(fields):
        if value is None:
            continue
        if slot in offsets:
            builder.PrependUOffsetTRelative(offsets[slot])
        elif isinstance(value, bytes):  # A struct of 32-bit words.
            for word in np.frombuffer(value, "<u4")[::-1]:
                builder.PrependUint32(int(word))
        elif isinstance(value, bool | np.int8 | np.uint8):
            builder.PrependUint8(int(value))
        elif isinstance(value, float):
            builder.PrependFloat32(value)
        else:
            builder.PrependInt32(int(value))
        builder.Slot(slot)
    return builder.EndObject()
