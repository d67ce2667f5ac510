"""The types of NNAPI's operands, under the NDK's names and numbers."""

from __future__ import annotations

import enum

import numpy as np


class OperandType(enum.IntEnum):
    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_QUANT16_SYMM = 7
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    FLOAT16 = 10
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT16_ASYMM = 12
    TENSOR_QUANT8_SYMM = 13
    TENSOR_QUANT8_ASYMM_SIGNED = 14
    SUBGRAPH = 15
    """The NDK's MODEL."""

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("TENSOR_")

    @property
    def is_quantized(self) -> bool:
        return "QUANT" in self.name

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_DTYPES[self.name.removeprefix("TENSOR_")])


_DTYPES = {
    "BOOL": "bool",
    "BOOL8": "bool",
    "FLOAT16": "float16",
    "FLOAT32": "float32",
    "INT32": "int32",
    "QUANT8_ASYMM": "uint8",
    "QUANT8_ASYMM_SIGNED": "int8",
    "QUANT8_SYMM": "int8",
    "QUANT8_SYMM_PER_CHANNEL": "int8",
    "QUANT16_ASYMM": "uint16",
    "QUANT16_SYMM": "int16",
    "SUBGRAPH": "object",
    "UINT32": "uint32",
}
