"""Stand-ins for an old glibc's libraries: the names and versions of their functions, and no code.

A library linked against them runs on that glibc and on every later one.
"""

from __future__ import annotations

import io
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from armlet.deploy import zig
from armlet.deploy.cache import cached
from armlet.deploy.zig import GLIBC_VERSION, Architecture

_SONAMES = {"c": "libc.so.6", "m": "libm.so.6", "pthread": "libpthread.so.0", "dl": "libdl.so.2"}
_LAST = 0x80

_Version = tuple[int, ...]


@dataclass(frozen=True)
class Glibc:
    libraries: tuple[Path, ...]
    functions: frozenset[str]


def find_glibc(architecture: Architecture) -> Glibc:
    name = f"glibc-{architecture.name}"
    folder = cached(name, [Path(__file__)], lambda folder: _build(architecture, folder))
    functions = frozenset((folder / "functions.txt").read_text().split())
    return Glibc(tuple(folder / soname for soname in _SONAMES.values()), functions)


def _build(architecture: Architecture, folder: Path) -> None:
    newest: dict[str, dict[str, _Version]] = {library: {} for library in _SONAMES}
    for function, library, version in _read_abi_lists(architecture.triple("gnu")):
        if library in newest and version[:2] <= GLIBC_VERSION:
            newest[library][function] = max(version, newest[library].get(function, version))
    for library, functions in newest.items():
        _link_stub(architecture, library, functions, folder)
    (folder / "functions.txt").write_text("\n".join(itertools.chain(*newest.values())))


def _link_stub(
    architecture: Architecture, library: str, functions: dict[str, _Version], folder: Path
) -> None:
    by_version = defaultdict(list)
    for function, version in functions.items():
        by_version[".".join(map(str, version))].append(function)
    nodes = (f"GLIBC_{version} {{ {'; '.join(names)}; }};" for version, names in by_version.items())
    labels = (f".globl {name}\n.type {name}, %function\n{name}: .long 0\n" for name in functions)
    (folder / f"{library}.map").write_text("\n".join(nodes))
    (folder / f"{library}.s").write_text("".join(labels))
    zig.clang(architecture, f"{library}.s", folder=folder)
    soname = _SONAMES[library]
    options = ("-shared", f"-soname={soname}", f"--version-script={library}.map")
    zig.run("ld.lld", *options, f"{library}.o", "-o", soname, folder=folder)


def _read_abi_lists(triple: str) -> Iterator[tuple[str, str, _Version]]:
    """Every (function, library, version) that any glibc has had for `triple`, from zig's table.

    The file lists libraries, versions and targets. Then each function's name is followed by
    records of a mask of targets, a library and its versions; a high bit ends either list.
    """
    file = io.BytesIO((zig.library_folder() / "libc" / "glibc" / "abilists").read_bytes())

    def byte() -> int:
        return file.read(1)[0]

    def text() -> str:
        return bytes(iter(byte, 0)).decode()

    def leb128() -> int:
        low = byte()
        return low if low < 0x80 else low - 0x80 + (leb128() << 7)

    def version() -> _Version:
        major, minor, patch = file.read(3)
        return (major, minor, patch) if patch else (major, minor)

    libraries = [text() for _ in range(byte())]
    versions = [version() for _ in range(byte())]
    target = [text() for _ in range(byte())].index(triple)
    function = None
    for _ in range(int.from_bytes(file.read(2), "little")):
        function = function or text()
        targets, library, index = leb128(), byte(), 0
        while not index & _LAST:
            index = byte()
            if targets >> target & 1:
                yield function, libraries[library & ~_LAST], versions[index & ~_LAST]
        if library & _LAST:
            function = None
