"""Errors and tensor types, shared by every stage."""
