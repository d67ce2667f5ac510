"""Parses TensorFlow Lite files into layers."""
