"""Turns a Relax module into object code and a plan for running it."""
