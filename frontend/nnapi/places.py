"""How messages say where in a model something is wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from armlet.base.errors import ModelError


@contextlib.contextmanager
def blamed(place: str | None) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if place is None:
            raise
        raise type(error)(f"{place}: {error}") from None


def describe_subgraph(index: int | None) -> str | None:
    """The main one goes without saying."""
    return None if index is None else f"subgraph {index}"


def describe_operation(subgraph: int | None, position: int, name: str) -> str:
    places = describe_subgraph(subgraph), f"operation {position}, {name:.60}"
    return ": ".join(filter(None, places))
