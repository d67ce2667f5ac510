"""A model that is loaded on a device and ready to run."""

from __future__ import annotations

import math
import numbers
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from armlet.base.errors import DeviceError, OptionError
from armlet.deploy.devices import Device
from armlet.deploy.folder import settled
from armlet.deploy.inputs import bind_inputs
from armlet.runtime.instance import Instance, Settings
from armlet.runtime.manifest import Manifest

_MOST_THREADS = 2**31 - 1
_MOST_NANOSECONDS = 2**63 - 1
_LONGEST_BATCH_SECONDS = 1.0


@dataclass(frozen=True)
class Benchmark:
    load_seconds: float
    """To load the library and create the session."""
    first_run_seconds: float
    """The session's first run, which meets cold caches and untouched pages."""
    run_seconds: tuple[float, ...]
    """Each later run."""
    threads: int
    emulated: bool
    """If so, the times say nothing about real hardware."""


class Session:
    """Threads may share a session, and then take turns. To run at once, open one for each."""

    def __init__(self, manifest: Manifest, instance: Instance) -> None:
        self.manifest = manifest
        self.inputs, self.outputs = manifest.inputs, manifest.outputs
        self.threads = instance.threads
        self._instance = instance
        self._first_run_seconds: float | None = None
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, instance.close)
        self._finalizer.atexit = False  # A daemon thread may still be running the model.

    def run(self, /, *arrays: ArrayLike, **named: ArrayLike) -> list[np.ndarray]:
        """The outputs, as new arrays. Inputs go in order, by name, or both."""
        inputs = bind_inputs(self.inputs, arrays, named)
        with self._lock:
            return self._run(inputs)

    def benchmark(
        self,
        inputs: Sequence[ArrayLike] | Mapping[str, ArrayLike],
        runs: int | None = None,
        seconds: float | None = None,
    ) -> Benchmark:
        """Runs once, then times runs until either limit is reached; one second if there is none."""
        most_runs = sys.maxsize if runs is None else _positive_integer("runs", runs)
        if seconds is None:
            seconds = 1.0 if runs is None else math.inf
        elif not (isinstance(seconds, numbers.Real) and 0 <= seconds < math.inf):
            raise OptionError(f"seconds must be a number, zero or more, not {seconds!r}")
        if isinstance(inputs, Mapping):
            arrays = bind_inputs(self.inputs, (), inputs)
        else:
            arrays = bind_inputs(self.inputs, inputs, {})

        with self._lock:
            self._run(arrays)
            instance, times = self._instance, list[float]()
            deadline = time.perf_counter() + seconds
            while not times or (len(times) < most_runs and time.perf_counter() < deadline):
                batch = min(deadline - time.perf_counter(), _LONGEST_BATCH_SECONDS)
                times += instance.repeat(most_runs - len(times), batch)
        assert self._first_run_seconds is not None
        return Benchmark(
            load_seconds=instance.load_seconds,
            first_run_seconds=self._first_run_seconds,
            run_seconds=tuple(times),
            threads=instance.threads,
            emulated=instance.emulated,
        )

    def reset(self) -> None:
        """Makes the session as it was when opened."""
        with self._lock:
            self._open_instance().reset()

    def close(self) -> None:
        with self._lock:
            self._finalizer()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs, seconds = self._open_instance().run(inputs)
        if self._first_run_seconds is None:
            self._first_run_seconds = seconds
        return outputs

    def _open_instance(self) -> Instance:
        if not self._finalizer.alive:
            raise DeviceError("the session is closed")
        return self._instance


def open_session(
    folder: Path, device: Device, threads: int, loop_timeout: float | None = None
) -> Session:
    """Reads the manifest and loads the code in one go, so that both come from the same compile."""
    threads = min(_positive_integer("threads", threads), _MOST_THREADS)
    settings = Settings(threads, _nanoseconds(loop_timeout))
    with settled(folder):
        manifest = Manifest.read(folder)
        return Session(manifest, device(folder, manifest, settings))


def _nanoseconds(loop_timeout: float | None) -> int:
    """Zero asks for the default."""
    if loop_timeout is None:
        return 0
    if not (isinstance(loop_timeout, numbers.Real) and loop_timeout > 0):
        raise OptionError(
            f"loop_timeout must be a positive number of seconds, not {loop_timeout!r}"
        )
    return math.ceil(min(loop_timeout * 1e9, _MOST_NANOSECONDS))


def _positive_integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise OptionError(f"{name} must be a whole number, 1 or more, not {value!r}")
    return int(value)
