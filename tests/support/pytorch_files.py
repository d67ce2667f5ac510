"""Writes the files that PyTorch saves of a model converted to NNAPI, without PyTorch."""

import io
import struct
import zipfile

import numpy as np

from armlet.frontend.nnapi.operand_types import OperandType
from armlet.frontend.nnapi.signatures import SIGNATURES

CONVERTER = "__torch__.torch.backends._nnapi.prepare"
CODE = "code/__torch__/torch/backends/_nnapi/prepare.py"
_STORAGES = {"float32": "FloatStorage", "int32": "IntStorage", "uint8": "QUInt8Storage"}
_TENSORS = {
    "float32": OperandType.TENSOR_FLOAT32,
    "int32": OperandType.TENSOR_INT32,
    "uint8": OperandType.TENSOR_QUANT8_ASYMM,
}


def pickled(value):
    """Bytes are taken to be pickled already."""
    match value:
        case bytes():
            return value
        case None | bool():
            return {None: b"N", True: b"\x88", False: b"\x89"}[value]
        case int():
            return b"\x8a\x08" + struct.pack("<q", value)
        case float():
            return b"G" + struct.pack(">d", value)
        case str():
            return b"X" + struct.pack("<I", len(value)) + value.encode()
        case tuple():
            return b"(" + b"".join(map(pickled, value)) + b"t"
        case list():
            return b"](" + b"".join(map(pickled, value)) + b"e"
    return b"}(" + b"".join(pickled(x) for item in value.items() for x in item) + b"u"


def name(module, attribute):
    return f"c{module}\n{attribute}\n".encode()


def call(module, function, *arguments):
    return name(module, function) + pickled(arguments) + b"R"


def instance(module, kind, **attributes):
    return name(module, kind) + b")\x81" + pickled(attributes) + b"b"


def tensor(key, dtype, shape, strides, offset=0):
    storage = pickled(("storage", name("torch", _STORAGES[dtype]), key, "cpu", 0)) + b"Q"
    view, hooks = (storage, offset, shape, strides), call("collections", "OrderedDict")
    if dtype == "uint8":
        scheme = name("torch", "per_tensor_affine"), 0.5, 3
        return call("torch._utils", "_rebuild_qtensor", *view, scheme, False, hooks)
    return call("torch._utils", "_rebuild_tensor_v2", *view, False, hooks)


def zipped(members, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for member, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"net/{member}"), data, compression)
    return content.getvalue()


class Converted:
    """Operands are numbered as they are added. Dims are NNAPI's."""

    def __init__(self):
        self.operands, self.values, self.operations, self.weights = [], [], [], []
        self.inputs, self.outputs, self.input_formats, self.output_formats = [], [], [], []
        self.storages = {}

    def operand(self, dims, dtype="float32", scale=0.0, zero_point=0):
        self.operands.append((_TENSORS.get(dtype, dtype), dims, scale, zero_point))
        return len(self.operands) - 1

    def input(self, *declaration, channels_last=False):
        self.inputs.append(self.operand(*declaration))
        self.input_formats.append(int(channels_last))
        return self.inputs[-1]

    def output(self, index, channels_last=False):
        self.outputs.append(index)
        self.output_formats.append(int(channels_last))
        return self

    def scalar(self, value):
        kind = OperandType.BOOL if isinstance(value, bool) else OperandType.INT32
        index = self.operand((), kind)
        self.values.append((index, 0, np.array(value, kind.dtype).tobytes()))
        return index

    def weight(self, array, *quantization):
        """It is stored with its axes reversed, after an element that is no part of it."""
        index, key = self.operand(array.shape, array.dtype.name, *quantization), len(self.weights)
        strides = tuple(n // array.itemsize for n in np.asfortranarray(array).strides)
        self.storages[f"data/{key + 1}"] = b"\xff" * array.itemsize + array.tobytes("F")
        self.weights.append(tensor(str(key + 1), array.dtype.name, array.shape, strides, 1))
        self.values.append((index, 2, struct.pack("<3i", key, 0, array.nbytes)))
        return index

    def apply(self, operation, tensors, scalars, *declaration):
        inputs, output = [*tensors, *map(self.scalar, scalars)], self.operand(*declaration)
        code = SIGNATURES[operation].code if isinstance(operation, str) else operation
        self.operations.append((code, inputs, output))
        return output

    def words(self):
        lists = self.operands, self.values, self.operations, self.inputs, self.outputs
        parts = [_words(1, *map(len, lists))]
        parts += [struct.pack("<iifi", t, len(dims), *rest) for t, dims, *rest in self.operands]
        parts += [_words(index, source, len(data)) for index, source, data in self.values]
        parts += [_words(code, len(inputs), 1) for code, inputs, _ in self.operations]
        parts += [_words(*dims) for _, dims, *_ in self.operands]
        parts += [data + bytes(-len(data) % 4) for *_, data in self.values]
        parts += [_words(*inputs, output) for _, inputs, output in self.operations]
        return b"".join([*parts, _words(*self.inputs, *self.outputs)])

    def members(self, words=None, wrap=None, **changes):
        words = self.words() if words is None else words
        attributes = {
            "ser_model": tensor("0", "int32", (len(words) // 4,), (1,)),
            "weights": call("torch.jit._pickle", "build_tensorlist", self.weights),
            "inp_mem_fmts": call("torch.jit._pickle", "build_intlist", self.input_formats),
            "out_mem_fmts": call("torch.jit._pickle", "build_intlist", self.output_formats),
            "comp": None,
            "relax_f32_to_f16": False,
        }
        inner = instance(f"{CONVERTER}.___torch_mangle_7", "NnapiModule", **attributes | changes)
        root = wrap(inner) if wrap else instance(CONVERTER, "NnapiInterfaceWrapper", mod=inner)
        pickle = b"\x80\x02" + root + b"q\0."
        return {"data/0": words, **self.storages, "data.pkl": pickle, CODE: b""}

    def file(self, **changes):
        return zipped(self.members(**changes))


def _words(*values):
    return struct.pack(f"<{len(values)}i", *values)
