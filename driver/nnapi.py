"""Builds NNAPI models in Python, by the calls of Android's NDK."""

from armlet.frontend.nnapi.model_builder import ModelBuilder
from armlet.frontend.nnapi.operand_types import OperandType

__all__ = ["ModelBuilder", "OperandType"]
