"""A wheel, and an install from a git URL, do the main job far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.programs import require

ROOT = Path(__file__).parent.parent


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a fresh repository, so that building leaves nothing in the checkout."""
    require("git")
    copy = tmp_path / "repository"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=copy)
    return copy


def wheel(repository):
    # `build` makes the wheel from the source archive, which checks that one too.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=repository)
    (built,) = (repository / "dist").glob("*.whl")
    return built


def git_url(repository):
    return f"git+{repository.as_uri()}"


def install(requirement, folder):
    """Install into a new environment that borrows this one's dependencies, but not its Armlet."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    # The .pth files of a borrowed folder are not run, and the editable install is one of them.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(folder / "bin" / "python", "-m", "pip", "install", *offline, requirement)


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_compiles_and_classifies(source, repository, digits, tmp_path):
    environment, work = tmp_path / "environment", tmp_path / "work"
    install(source(repository), environment)
    shutil.rmtree(repository)
    shutil.copytree(digits, work)
    python, armlet = environment / "bin" / "python", environment / "bin" / "armlet"

    where = "import armlet, armlet.runtime; print(*armlet.__path__, *armlet.runtime.__path__)"
    package = next(environment.glob("lib/*/site-packages/armlet"))
    assert run(python, "-c", where, cwd=work).strip() == f"{package} {package / 'runtime'}"
    assert (package / "py.typed").exists()

    run(armlet, "compile", "digits.tflite", "--target", "rpi5", "-o", "arm", cwd=work)
    files = {file.name for file in (work / "arm").iterdir()}
    assert files >= {"libdigits.so", "libdigits.a", "digits.h", "manifest.json"}

    result = run(armlet, "run", "digits.tflite", "seven.png", "--top", "1", "--json", cwd=work)
    assert json.loads(result)["outputs"][0]["top"][0]["index"] == 7
