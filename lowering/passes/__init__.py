"""Rewrites of the graph. Each file is one pass, named for what it does."""
