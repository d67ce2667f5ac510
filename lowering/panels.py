"""The one form in which a large matrix of weights is stored, for one row of data and for many.

A panel has a few of the matrix's rows side by side, and is read from its start to its end. Integers
lie in words: four bytes of one row, which are a lane of a dot product. With 4-bit values, a vector
of rows is in the low nibbles, plus `LIFT`, and the next vector is in the high ones. So a whole byte
is a linear function of its two weights, and can be multiplied as it is. The form depends on no knob
and on no instruction, so the entries of a model and the cores of a library all share it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armlet.lowering.kernels.common.tiling import count_tiles, round_up

WORD = 4
OCTET = 8
"""Values. A row has a whole number of these."""

VECTORS = 4
"""Of rows, in a panel."""

LIFT = 8
"""It makes a low nibble unsigned."""

_SLICE_ELEMENTS = 2**20


def fits_nibbles(values: np.ndarray) -> bool:
    # Most matrices that do not fit show it in their first row.
    parts = (values[:1], values) if values.dtype == np.int8 else ()
    return bool(parts) and all(part.min() >= -8 and part.max() <= 7 for part in parts)


@dataclass(frozen=True)
class Panels:
    width: int
    """Rows in a panel. The last panel is filled up with zeros."""
    length: int
    """Of a row, with its padding."""
    dtype: np.dtype
    in_words: bool = False
    in_nibbles: bool = False

    @classmethod
    def of_weights(cls, values: np.ndarray, width: int, block: int = OCTET) -> Panels:
        length = round_up(values.shape[1], block)
        return cls(width, length, values.dtype, values.dtype == np.int8, fits_nibbles(values))

    @classmethod
    def of_numbers(cls, values: np.ndarray, width: int) -> Panels:
        """For the scales or the zero points of blocks."""
        return cls(width, values.shape[1], values.dtype)

    @property
    def pitch(self) -> int:
        """A panel's elements in memory for each value along its rows, in whole words."""
        return self.width // 2 if self.in_nibbles else self.width

    @property
    def size(self) -> int:
        """A panel's elements in memory."""
        return self.pitch * self.length

    def pack(self, values: np.ndarray) -> np.ndarray:
        packed = np.empty((count_tiles(len(values), self.width), self.size), self.dtype)
        each = count_tiles(_SLICE_ELEMENTS, self.size)
        for first in range(0, len(packed), each):
            target = packed[first : first + each]
            own = values[first * self.width : (first + each) * self.width]
            rows = np.zeros((len(target) * self.width, self.length), self.dtype)
            rows[: len(own), : own.shape[1]] = own
            if self.in_nibbles:
                low, high = rows.reshape(-1, 2, self.width // VECTORS * self.length).swapaxes(0, 1)
                rows = high * 16 + (low + LIFT)
            units = rows.view(np.uint32) if self.in_words else rows
            sideways = units.reshape(len(target), self.pitch, -1).swapaxes(1, 2)
            target.view(units.dtype).reshape(sideways.shape)[...] = sideways
        return packed.ravel()
