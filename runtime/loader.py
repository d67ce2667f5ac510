"""Runs an artifact's shared library in this process, through ctypes."""

from __future__ import annotations

import _ctypes
import ctypes
import tempfile
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from armlet.base.errors import ArtifactError, DeviceError, RunError
from armlet.runtime.instance import Settings, trimmed
from armlet.runtime.manifest import Manifest


class _Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_int), ("loop_timeout_ns", c_uint64))


class LoadedInstance:
    """An Instance in this process."""

    emulated = False

    def __init__(self, library: Path, manifest: Manifest, settings: Settings) -> None:
        self._manifest = manifest
        self._library, open_seconds = _open_library(library)
        self._run = self._function("run", c_int, c_void_p, c_void_p, c_void_p)
        self._output_shape = self._function("output_shape", POINTER(c_int32), c_void_p, c_int)
        self._session = c_void_p()
        # The last run's buffers: keeping the arrays keeps the pointers valid.
        self._arrays: list[np.ndarray] = []
        self._arguments: tuple[Any, ...] = ()

        create = self._function("create", c_int, POINTER(_Options), POINTER(c_void_p))
        options = _Options(ctypes.sizeof(_Options), settings.threads, settings.loop_timeout_ns)
        start = perf_counter()
        status = create(options, self._session)
        self.load_seconds = open_seconds + perf_counter() - start
        if status:
            message = self._last_error()
            self.close()
            raise DeviceError(message)
        self.threads: int = self._function("threads", c_int, c_void_p)(self._session)

    def run(self, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
        outputs = [np.empty(port.shape, port.dtype) for port in self._manifest.outputs]
        self._arrays = [*inputs, *outputs]
        self._arguments = (self._session, _pointers(inputs), _pointers(outputs))
        seconds = self._run_timed()
        for index, port in enumerate(self._manifest.outputs):
            if port.varying_axis is not None:
                extent = self._output_shape(self._session, index)[port.varying_axis]
                outputs[index] = trimmed(outputs[index], port, extent)
        return outputs, seconds

    def repeat(self, runs: int, seconds: float) -> list[float]:
        deadline = perf_counter() + seconds
        times = [self._run_timed()]
        while len(times) < runs and perf_counter() < deadline:
            times.append(self._run_timed())
        return times

    def reset(self) -> None:
        self._function("reset", None, c_void_p)(self._session)

    def close(self) -> None:
        self._function("destroy", None, c_void_p)(self._session)
        _ctypes.dlclose(self._library._handle)

    def _run_timed(self) -> float:
        run, arguments = self._run, self._arguments
        start = perf_counter()
        status = run(*arguments)
        elapsed = perf_counter() - start
        if status:
            raise RunError(self._last_error())
        return elapsed

    def _last_error(self) -> str:
        message: bytes = self._function("last_error", c_char_p, c_void_p)(self._session)
        return message.decode(errors="replace")

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        function = self._library[f"{self._manifest.name}_{name}"]
        function.restype, function.argtypes = result, parameters
        return function


def _pointers(arrays: Sequence[np.ndarray]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def _open_library(path: Path) -> tuple[ctypes.CDLL, float]:
    """The library, and the seconds that loading it took."""
    # dlopen answers a name that it has seen with the old code, even if the file was replaced.
    # Under a new name it compares the files themselves.
    try:
        with tempfile.TemporaryDirectory(prefix="armlet-") as folder:
            alias = Path(folder, path.name)
            alias.symlink_to(path.absolute())
            start = perf_counter()
            return ctypes.CDLL(str(alias)), perf_counter() - start
    except OSError as error:
        raise ArtifactError(f"cannot load {path}: {error}") from None
