"""Rows of data times a large matrix that is stored in `Panels`, in as few bits as it came in."""

from __future__ import annotations

import itertools

import numpy as np

from armlet.ir.compression import LARGE_MATRIX
from armlet.ir.graph import Node
from armlet.ir.layers.activation import UNBOUNDED
from armlet.ir.layers.linear.dynamic_range import block_totals
from armlet.ir.layers.linear.matmul import FullyConnected
from armlet.lowering.fused_layers import CompressedMatMul
from armlet.lowering.groups import Group
from armlet.lowering.kernels.common.memory import Arguments
from armlet.lowering.kernels.common.staircase import MIDDLE
from armlet.lowering.kernels.common.template import Space
from armlet.lowering.kernels.common.tiling import count_tiles, round_up
from armlet.lowering.kernels.cpu import staging
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import INT8, ChainStep
from armlet.lowering.kernels.cpu.output import Epilogue
from armlet.lowering.kernels.cpu.panel_product import PanelKnobs, PanelProduct
from armlet.lowering.kernels.cpu.tasks import Grid
from armlet.lowering.kernels.cpu.template import CpuTemplate, Work, memory_space
from armlet.lowering.kernels.cpu.unpacking import Stored
from armlet.lowering.panels import LIFT, OCTET, VECTORS, WORD, Panels
from armlet.lowering.targets import Target

_MOST_ROWS = 8
_LONGEST_CHAIN = 16
_HIDDEN_LATENCY = 8
_L2_BYTES = 8
"""What the second cache keeps up in the time of one instruction."""

_WORTH_STAGING = 3
"""Tiles of rows."""

_LEAST_BAND = 64
_PREFETCH = 2048


class PanelTemplate(CpuTemplate[PanelKnobs]):
    name = "panels"
    takes_epilogue = True

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        if isinstance(node.layer, CompressedMatMul):
            return None
        assert isinstance(node.layer, FullyConnected)
        source, weights = node.types.inputs[:2]
        if source.dtype == np.float32:
            if target.precision == "fp16":
                return "the weights are to be halves"
        elif not node.layer.gives_sums(node.types) or source.dtype != INT8 or weights.zero_point:
            return "the sums are not those of dynamic range"
        if any(tensor.value is None for tensor in node.inputs[1:]):
            return "the weights or the bias are not constant"
        fits = weights.size >= LARGE_MATRIX and weights.shape[0] >= 32 and weights.shape[1] < 2**16
        return None if fits else "the matrix is small or narrow"

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        layer, (source, weights, *numbers) = self.node.layer, self.node.inputs
        self.channels, self.length = weights.type.shape
        self.rows, self.width = source.type.size // self.length, VECTORS * self.isa.lanes
        self.block = layer.block if isinstance(layer, CompressedMatMul) else 0
        self.has_room = target.microcontroller is None
        self.has_zero_points = len(numbers) > 1
        self.panels = Panels.of_weights(weights.constant, self.width, self.block or OCTET)
        self.step = self.isa.integer_matrix_step(self.rows, self.length, unsigned=False)
        # Bytes that would be multiplied one by one may as well be floats.
        if source.type.dtype != INT8 or self.step.depth == 1:
            self.step = self.isa.float_matrix_step()
        self.links = self._safe_links() if isinstance(self.step, ChainStep) else 0

    def _safe_links(self) -> int:
        """So many products fit 16 bits."""
        if self.panels.in_nibbles:
            return _LONGEST_CHAIN
        return 1 if self.node.inputs[1].constant.min() == -128 else 2

    def stored_forms(self) -> list[Panels]:
        """For the node's inputs from the weights on."""
        numbers = self.node.inputs[2:] if self.block else []
        return [self.panels, *(Panels.of_numbers(x.constant, self.width) for x in numbers)]

    def method(self, knobs: PanelKnobs) -> str:
        weights = "int4" if self.panels.in_nibbles else self.panels.dtype.name
        return f"{self.step.name} {weights}{f'/{self.block}' if self.block else ''}"

    def _is_ready(self) -> bool:
        """Whether the step takes the weights as they are stored."""
        same = self.step.depth == WORD or self.panels.dtype == self.step.input_dtype == np.float32
        return same and not self.panels.in_nibbles and not self.block

    def _is_staged(self, rows: int) -> bool:
        gains = count_tiles(self.rows, rows) >= _WORTH_STAGING and self.has_room
        return gains and not self._is_ready()

    def _has_totals(self, rows: int) -> bool:
        return self.block > 0 and not (self._is_staged(rows) and self.step.depth == 1)

    def _row_registers(self, rows: int) -> float:
        """What a step's rows are loaded into."""
        return rows / self.step.rows / max(self.step.run // self.step.depth, 1)

    def _registers(self, rows: int, vectors: int) -> float:
        sets = 1 + self._has_totals(rows) + (self.links > 0)
        if self.links and self._has_totals(rows) and self.block <= 2 * self.links:
            sets -= 1
        unpacks = not (self._is_staged(rows) or self._is_ready())
        held = min(np.ceil(self._row_registers(rows)), vectors * self.step.rows)
        spare = 2 + self.step.spare_registers + (vectors + 1) * unpacks
        return float(sets * rows * vectors + held + spare)

    def _cost(self, rows: int, vectors: int) -> float:
        """Roughly the instructions of a step of one panel."""
        step, (whole, left) = self.step, divmod(self.rows, rows)
        leaves_l1 = self.width * self.length * step.weight_dtype.itemsize > self.target.l1_bytes
        fetching = leaves_l1 * vectors * self.isa.vector_bytes / _L2_BYTES

        def tile(height: int) -> float:
            loads = (self._row_registers(height) + vectors * step.rows) * self.isa.load_cost
            return max(height * vectors * step.instructions, _HIDDEN_LATENCY, fetching) + loads

        tiles = whole * tile(rows) + (tile(round_up(left, step.rows)) if left else 0)
        unpacking = 0 if self._is_ready() else 2 * VECTORS * step.rows
        unpackings = 2 if self._is_staged(rows) else count_tiles(self.rows, rows)
        interleaving = 1 if rows.bit_count() == 1 else 1.01  # Other heights take more than zips.
        return VECTORS / vectors * tiles * interleaving + unpackings * unpacking

    def default_knobs(self) -> PanelKnobs:
        shapes = list(itertools.product(*self._tile_space().values()))
        fitting = [x for x in shapes if self._registers(*x) <= self.isa.registers] or shapes[:1]
        rows, vectors = min(fitting, key=lambda shape: self._cost(*shape))
        in_cache = self.target.l2_bytes // 2 // (self.length * self.step.input_dtype.itemsize)
        bands = count_tiles(self.rows, max(in_cache, _LEAST_BAND) if self.has_room else rows)
        band = count_tiles(count_tiles(self.rows, rows), bands)
        return PanelKnobs(rows, vectors, band, _PREFETCH, True)

    def _tile_space(self) -> dict[str, list[int]]:
        step = self.step
        rows = range(step.rows, min(round_up(self.rows, step.rows), _MOST_ROWS) + 1, step.rows)
        return {"rows": list(rows), "vectors": [2, VECTORS]}

    def space(self) -> Space:
        band = self.default_knobs().band
        bands = sorted({count_tiles(band, 2), band, 2 * band}) if band > 1 else [band]
        return {
            **self._tile_space(),
            "band": bands,
            **memory_space(self.isa, 0, 768, _PREFETCH, 4096),
        }

    def rejects(self, knobs: PanelKnobs) -> str | None:
        is_least = (knobs.rows, knobs.vectors) == (self.step.rows, 2)
        fits = is_least or self._registers(knobs.rows, knobs.vectors) <= self.isa.registers
        return None if fits else "the tile would spill"

    def emit(self, knobs: PanelKnobs, arguments: Arguments) -> Work:
        step, (source, *constants) = self.step, self.node.inputs
        forms = zip(self.stored_forms(), constants, strict=False)
        pointers = [arguments.constant(form.pack(tensor.constant)) for form, tensor in forms]
        is_staged = self._is_staged(knobs.rows)
        mixed = self.panels.in_nibbles and step.depth >= WORD
        mixed &= not (is_staged or self.has_zero_points)
        offsets, epilogue = self._offsets(), Epilogue(self, arguments, self.isa.lanes, reloads=True)
        epilogue.take_tensors()
        bands = count_tiles(self.rows, knobs.rows * knobs.band)
        layer = self.node.layer
        product = PanelProduct(
            isa=self.isa,
            step=step,
            knobs=knobs,
            grid=Grid(bands, round_up(self.channels, self.width), self.width, 4),
            shape=(self.rows, self.length, self.channels),
            source=arguments.tensor(source),
            weights=Stored(step, self.panels, self.block, mixed, *pointers),
            is_staged=is_staged,
            links=self.links,
            by_rows=self._row_registers(knobs.rows) > knobs.vectors * step.rows,
            from_middle=self.block > 0 and self._sums_fit_mantissa(is_staged, mixed),
            offsets=None if offsets is None else arguments.constant(offsets),
            activation=layer.output_clamp() if isinstance(layer, FullyConnected) else UNBOUNDED,
            epilogue=epilogue,
        )
        steps = self.rows * self.channels * self.length / (step.lanes * step.depth)
        work = steps * step.instructions + self.panels.size * self.channels / self.width / 8
        return Work(product.grid.tasks, work, product.write)

    def _sums_fit_mantissa(self, is_staged: bool, mixed: bool) -> bool:
        if not (self.isa.reloads_addends and self.isa.has_byte_dot_product) or self.step.depth == 1:
            return False
        weight = (8 << self.has_zero_points) if self.panels.in_nibbles and not mixed else 128
        weight += LIFT * mixed
        return (self.panels.length if is_staged else self.block) * 128 * weight <= MIDDLE // 3

    def _offsets(self) -> np.ndarray | None:
        """For each channel's sums: the bias, less what the rows' zero point adds."""
        source, weights, *rest = self.node.inputs
        bias = rest[0].constant.ravel() if rest and not self.block else None
        if source.type.dtype != INT8:
            return bias
        zero = staging.conversion_offset(INT8, self.step.input_dtype)
        if self.block:
            numbers = (x.constant for x in (weights, *rest))
            return -zero * block_totals(self.block, *numbers) if zero else None
        if zero := zero + (source.type.zero_point or 0):
            totals = -zero * weights.constant.sum(axis=1, dtype=np.int32)
            return totals if bias is None else bias + totals
        return bias
