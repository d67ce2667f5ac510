"""Parses the files of Arm NN's serializer into layers."""
