"""Reading the names of a classifier's classes."""

from __future__ import annotations

import re
from pathlib import Path

import chardet

from armlet.base.errors import InputError

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;=)]\s*|\.\s+|\s+(?:-\s+)?)(\S.*)")


def read_labels(path: Path, classes: int) -> dict[int, str]:
    """The label of each class that has one, from a file with a label on each line.

    Lines may be numbered, from 0 or from 1. A file that does not fit the number of classes is
    refused, since labels that are off by one look plausible.
    """
    lines = [line.strip() for line in _read_text(path).rstrip().splitlines()]
    filled = [line for line in lines if line]
    if numbered := _numbered(filled, classes):
        return numbered
    if len(filled) == classes:
        return dict(enumerate(filled))
    if len(lines) == classes:  # Blank lines hold the places of unused classes.
        return {index: line for index, line in enumerate(lines) if line}
    if len(filled) == classes + 1 and filled[0].lower() == "background":
        return dict(enumerate(filled[1:]))
    hint = ""
    if len(filled) == classes - 1:
        hint = " If class 0 is the background, add a first line for it."
    raise InputError(f"{path} has {len(filled)} labels, but the model has {classes} classes.{hint}")


def _numbered(lines: list[str], classes: int) -> dict[int, str] | None:
    """The labels by index, if every line starts with one."""
    labels = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    # In "1 star", "2 stars", "3 stars" and so on, the numbers are the labels.
    if len(labels) != len(lines) or 2 * len(set(labels.values())) <= len(labels):
        return None
    if sorted(labels) == list(range(1, classes + 1)):
        return {number - 1: label for number, label in labels.items()}
    # Numbers may have gaps, but the last shows whether the file is meant for this model.
    return labels if max(labels) == classes - 1 else None


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the labels {path}: {error.strerror}") from None
    encoding = chardet.detect(content)["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not a text file with one label on each line")
    return content.decode(encoding, errors="replace")
