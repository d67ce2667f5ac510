"""What `run` and `bench` share: a model or an artifact, its inputs, and a session on it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import typer

import armlet
from armlet.cli.display import note
from armlet.cli.progress import showing_progress
from armlet.data.images import DEFAULT_RANGE, Normalization, needs_normalization
from armlet.data.inputs import random_inputs, read_inputs
from armlet.lowering.targets import find_target
from armlet.runtime.manifest import listed_files


def find_artifact(path: Path, compiler_options_given: bool) -> armlet.Artifact | None:
    """The artifact that `path` is, or is a file of. None for anything else: it may be a model."""
    if path.name in (listed_files(path.parent) or ()):
        path = path.parent
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where access is denied)
        return None
    artifact = armlet.Artifact(path)
    if compiler_options_given:
        raise typer.BadParameter(
            "--target, --shape, --constant, --signature and --no-optimize apply to a model, "
            "and an artifact is already compiled"
        )
    return artifact


class Runnable:
    """A model is compiled only when it is opened, so that mistakes in inputs show at once."""

    def __init__(
        self, path: Path, reading: dict[str, Any], target: str | None, optimize: bool
    ) -> None:
        self._target, self._optimize = target, optimize
        artifact = find_artifact(path, bool(reading) or target is not None or not optimize)
        self._subject = artifact or armlet.load(path, **reading)
        self.inputs, self.outputs = self._subject.inputs, self._subject.outputs

    def read_inputs(
        self, files: list[str] | None, seed: int, normalization: Normalization | None
    ) -> list[np.ndarray]:
        if files:
            inputs = read_inputs(self.inputs, files, normalization)
        else:
            inputs = random_inputs(self.inputs, seed)
        images = [each.port for each in inputs if each.from_image]
        if normalization is not None and not images:
            raise typer.BadParameter("--pixel-range, --mean and --std need an image as input")
        if normalization is None and any(map(needs_normalization, images)):
            black, white = DEFAULT_RANGE
            note(f"Pixels are scaled from {black} to {white}; --pixel-range changes that.")
        return [each.array for each in inputs]

    @contextmanager
    def open(self, device: str | None, threads: int) -> Iterator[armlet.Session]:
        with ExitStack() as stack:
            artifact = self._subject
            if not isinstance(artifact, armlet.Artifact):
                target = self._target_for(device)
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="armlet-"))
                with showing_progress() as progress:
                    artifact = armlet.compile(
                        artifact, target, folder, optimize=self._optimize, progress=progress
                    )
            yield stack.enter_context(artifact.open(device, threads))

    def _target_for(self, device: str | None) -> str:
        """The target to compile for, once it is known that the result could run on `device`."""
        from armlet.deploy.devices import find_device, host_architecture

        find_device(device)
        if self._target is None:
            if device is not None:
                raise typer.BadParameter("a model needs --target too", param_hint="--device")
            return "host"
        if device is None and find_target(self._target).architecture != host_architecture():
            raise armlet.DeviceError(
                f"this machine cannot run code for {self._target}. Add --device qemu to emulate it."
            )
        return self._target
