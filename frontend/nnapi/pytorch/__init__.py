"""The files that PyTorch saves of a model that it has converted to NNAPI."""
