"""The Python interface: one file for each verb."""
