"""Reads a model into layers, and translates them into Relax."""
