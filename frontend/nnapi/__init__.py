"""Reads models of Android's Neural Networks API."""
