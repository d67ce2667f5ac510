"""Links objects into a static and a shared library that export only the given symbols."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from armlet.deploy import zig
from armlet.deploy.elf import ElfObject
from armlet.deploy.glibc import Glibc, find_glibc
from armlet.deploy.helpers import compiler_runtime
from armlet.deploy.zig import Architecture
from armlet.runtime.manifest import shared_library_name, static_library_name

# Debugging information names this machine's paths. Nothing unwinds through a kernel, and Armv7's
# tables for that would need a C++ runtime.
_DISCARDED = ".debug* .eh_frame .ARM.exidx* .ARM.extab* .llvm_addrsig .comment"


def link_libraries(
    architecture: Architecture,
    name: str,
    objects: Sequence[str],
    exports: Collection[str],
    folder: Path,
) -> None:
    """Writes both libraries into `folder`, which holds the objects."""
    glibc = find_glibc(architecture)
    merged = _merge(objects, exports, folder)
    if not merged.undefined_symbols() <= glibc.functions | {"_GLOBAL_OFFSET_TABLE_"}:
        merged = _merge([*objects, _write_helpers(architecture, glibc, folder)], exports, folder)
    # Kernels and helpers become local, so that several models can go into one program.
    merged.keep_global(lambda symbol: symbol in exports)
    member = f"lib{name}.o"
    (folder / member).write_bytes(merged.data)

    zig.run("ar", "rcsD", "--format=gnu", static_library_name(name), member, folder=folder)
    shared = shared_library_name(name)
    zig.run(
        *("ld.lld", "-shared", f"-soname={shared}", "-o", shared, member),
        *("--no-undefined", "-Bsymbolic", "-znow", "--as-needed"),
        *glibc.libraries,
        *("--strip-all", "--hash-style=both", "--threads=1"),
        folder=folder,
    )


def _merge(objects: Sequence[str], exports: Collection[str], folder: Path) -> ElfObject:
    """One object with only what the exports reach."""
    (folder / "discard.ld").write_text(f"SECTIONS {{ /DISCARD/ : {{ *({_DISCARDED}) }} }}")
    # A long list of objects would not fit on a command line.
    (folder / "objects.txt").write_text("\n".join(objects))
    zig.run(
        *("ld.lld", "--relocatable", "-o", "merged.o", "@objects.txt", "--script=discard.ld"),
        *("--force-group-allocation", "--gc-sections", "--threads=1"),
        *(f"--undefined={symbol}" for symbol in exports),
        folder=folder,
    )
    return ElfObject(folder / "merged.o")


def _write_helpers(architecture: Architecture, glibc: Glibc, folder: Path) -> str:
    """The compiler's runtime, without its slower versions of glibc's functions."""
    helpers = ElfObject(compiler_runtime(architecture))
    helpers.keep_global(lambda symbol: symbol not in glibc.functions)
    (folder / "helpers.o").write_bytes(helpers.data)
    return "helpers.o"
