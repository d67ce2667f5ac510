"""Armlet compiles neural networks into Arm libraries that need no runtime."""
