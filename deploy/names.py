"""The name of an artifact, which starts its file names and C identifiers."""

from __future__ import annotations

import re
import unicodedata

from armlet.base.errors import OptionError

LONGEST = 200
"""Leaves room for `lib` and `.so` in a file name."""

# NAME_create, NAME_destroy or NAME.h would stand in for a function or header of the C library.
_FORBIDDEN = {
    *("pthread", "pthread_attr", "pthread_cond", "pthread_key", "pthread_mutex", "pthread_spin"),
    *("pthread_barrier", "pthread_barrierattr", "pthread_condattr", "pthread_mutexattr"),
    *("pthread_rwlock", "pthread_rwlockattr", "timer", "sem", "thrd", "tss", "mtx", "cnd"),
    *("epoll", "memfd", "stddef", "stdint", "features"),
}
# These work, but their files hide the system's from a compiler that is given the artifact's folder.
_AWKWARD = {"c", "m", "dl", "rt", "gcc", "math", "time", "string", "stdio", "stdlib", "float"}


def identifier_part(text: str) -> str:
    """The letters and digits of `text`, with one underscore for each run of anything else."""
    decomposed = unicodedata.normalize("NFKD", text)
    unaccented = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return "_".join(re.findall("[A-Za-z0-9]+", unaccented))[:LONGEST].rstrip("_")


def c_identifier(text: str) -> str:
    """A valid name that resembles `text`, such as a file's stem."""
    name = identifier_part(text) or "model"
    if name[0].isdigit() or name in _FORBIDDEN | _AWKWARD:
        name = f"model_{name}"[:LONGEST]
    return name


def check_name(name: str) -> str:
    """Returns a name that the user chose, if it is valid."""
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        problem = "must start with a letter and hold only ASCII letters, digits and underscores"
    elif len(name) > LONGEST:
        problem = f"is longer than {LONGEST} characters"
    elif name in _FORBIDDEN:
        problem = "clashes with the C library"
    else:
        return name
    raise OptionError(f"the name {name!r} {problem}. Try {c_identifier(str(name))!r}.")
