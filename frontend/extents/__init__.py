"""Sizes that depend on values. They end here: the graph has only tensors of static shape."""
