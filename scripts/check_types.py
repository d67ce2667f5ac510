"""Run mypy on the package, the scripts and the examples. Arguments go to mypy.

mypy cannot follow setuptools' mapping of folders to packages, so it is given a throwaway tree of
links shaped like the installed package. A wrongly shaped tree would pass by checking nothing, so
the tree also holds a planted error that mypy must report.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLANTED = "armlet/planted_error.py"
# Wrong only if the import is resolved, across folders, to the real type.
PLANTED_SOURCE = """\
from armlet.lowering.targets import find_target

size: str = find_target("host").l1_bytes
"""


def link_tree(tree: Path) -> dict[str, str]:
    """Fill `tree`, and return the checkout's path for each path in it."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {**project["tool"]["setuptools"]["package-dir"], "scripts": "scripts"}
    folders["examples"] = "examples"
    origins = {}
    for package, folder in folders.items():
        for source in (ROOT / folder).rglob("*.py"):
            link = Path(*package.split("."), source.relative_to(ROOT / folder))
            (tree / link).parent.mkdir(parents=True, exist_ok=True)
            (tree / link).symlink_to(source)
            origins[str(link)] = str(source.relative_to(ROOT))
    return origins


def main() -> int:
    with tempfile.TemporaryDirectory() as tree:
        origins = link_tree(Path(tree))
        Path(tree, PLANTED).write_text(PLANTED_SOURCE)
        options = [
            f"--config-file={ROOT / 'pyproject.toml'}",
            f"--cache-dir={ROOT / '.mypy_cache'}",
        ]
        command = [sys.executable, "-m", "mypy", "--no-error-summary", *options, *sys.argv[1:], "."]
        report = subprocess.run(command, cwd=tree, stdout=subprocess.PIPE, text=True).stdout

    found_planted, errors = False, 0
    for line in report.splitlines():
        path, colon, rest = line.partition(":")
        if path == PLANTED and rest.endswith("[assignment]"):
            found_planted = True
        else:
            errors += ": error:" in line
            print(f"{origins.get(path, path)}{colon}{rest}")
    if not found_planted:
        print("mypy missed the planted error, so it did not check the package.")
        return 1
    print(f"{errors} type errors in {len(origins)} files.")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
