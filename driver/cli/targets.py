"""armlet targets"""

from __future__ import annotations

from armlet.base.errors import OptionError
from armlet.cli import options
from armlet.cli.display import show, show_json, show_table
from armlet.lowering.targets import BOARDS, CORES, find_target


def targets(as_json: options.Json = False) -> None:
    """List the cores and boards that --target accepts."""
    try:
        host = find_target("host").name
    except OptionError:
        host = None
    if as_json:
        cores = [
            {
                "name": core.name,
                "architecture": core.architecture,
                "instructions": core.instructions,
                "features": core.features,
            }
            for core in CORES.values()
        ]
        show_json({"host": host, "cores": cores, "boards": BOARDS})
        return

    def boards(core: str) -> str:
        return ", ".join(board for board in BOARDS if BOARDS[board] == core)

    rows = [(c.name, c.architecture, c.instructions, boards(c.name)) for c in CORES.values()]
    show_table(rows, "<<<<", header=("core", "architecture", "instructions", "boards"))
    show()
    show(f"On this machine, `host` is {host or 'not available'}.")
