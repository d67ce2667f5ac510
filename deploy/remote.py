"""Talks to the runner through a command's input and output. runner.c describes the protocol."""

from __future__ import annotations

import contextlib
import enum
import signal
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armlet.base.errors import ArmletError, DeviceError, RunError
from armlet.runtime.instance import Settings, trimmed
from armlet.runtime.manifest import Manifest

_HEADER = struct.Struct("<qq")
_NUMBER = np.dtype("<i8")
_EXIT_SECONDS = 5
_MEANING_OF_SIGNAL = {
    "SIGSEGV": "it touched memory outside its buffers",
    "SIGILL": "the processor lacks one of its instructions",
}


class Guard(enum.IntEnum):
    """The side on which each input and output touches an inaccessible page."""

    END = 0
    START = 1


class _Command(enum.IntEnum):
    CREATE = 1
    RUN = 2
    REPEAT = 3
    RESET = 4
    EXTENT = 5


class RemoteInstance:
    """An Instance in another process, which `command` starts."""

    def __init__(
        self,
        command: Sequence[str],
        manifest: Manifest,
        settings: Settings,
        guard: Guard,
        *,
        emulated: bool,
        cwd: Path | None = None,
    ) -> None:
        self.emulated = emulated
        self._outputs = manifest.outputs
        self._failure: str | None = None
        self._resources = contextlib.ExitStack()
        # Unlike a pipe, a file cannot fill up and stall the runner.
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            self._start(command, cwd)
            sizes = (port.type.nbytes for port in (*manifest.inputs, *manifest.outputs))
            counts = len(manifest.inputs), len(manifest.outputs)
            request = _pack(settings.threads, settings.loop_timeout_ns, guard, *counts, *sizes)
            reply = self._request(_Command.CREATE, request, error=DeviceError)
        except BaseException:
            self.close()
            raise
        nanoseconds, self.threads = struct.unpack("<qq", reply)
        self.load_seconds = nanoseconds / 1e9

    def run(self, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
        reply = self._request(_Command.RUN, b"".join(array.tobytes() for array in inputs))
        outputs, offset = [], _NUMBER.itemsize
        for index, port in enumerate(self._outputs):
            flat = np.frombuffer(reply, port.dtype, port.type.size, offset)
            if port.varying_axis is None:
                outputs.append(flat.reshape(port.shape).copy())
            else:
                extent = self._request(_Command.EXTENT, _pack(index, port.varying_axis))
                outputs.append(trimmed(flat, port, *struct.unpack("<q", extent)))
            offset += flat.nbytes
        return outputs, struct.unpack_from("<q", reply)[0] / 1e9

    def repeat(self, runs: int, seconds: float) -> list[float]:
        reply = self._request(_Command.REPEAT, _pack(min(runs, 2**31), int(seconds * 1e9)))
        return [int(nanoseconds) / 1e9 for nanoseconds in np.frombuffer(reply, _NUMBER)]

    def reset(self) -> None:
        self._request(_Command.RESET, b"")

    def close(self) -> None:
        self._resources.close()

    def _start(self, command: Sequence[str], cwd: Path | None) -> None:
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, cwd=cwd
            )
        except OSError as error:
            raise DeviceError(f"cannot start {command[0]}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._resources.callback(self._stop)

    def _stop(self) -> int:
        """Ends the runner's input, which asks it to leave, and returns its exit status."""
        with contextlib.suppress(OSError):
            self._requests.close()
        self._replies.close()
        try:
            return self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()

    def _request(
        self, command: _Command, payload: bytes, error: type[ArmletError] = RunError
    ) -> bytes:
        """The payload of the reply. A status from the model is raised as `error`."""
        if self._failure:
            raise DeviceError(self._failure)
        try:
            self._requests.write(_HEADER.pack(command, len(payload)))
            self._requests.write(payload)
            self._requests.flush()
            status, size = _HEADER.unpack(self._read(_HEADER.size))
            reply = self._read(size)
        except (OSError, EOFError):
            self._failure = self._describe_exit(self._stop())
            raise DeviceError(self._failure) from None
        except BaseException:
            # The next reply to arrive would answer this request, not the next one.
            self._failure = "the session was interrupted. Open a new one."
            self._process.kill()
            raise
        if status:
            raise error(reply.decode(errors="replace"))
        return reply

    def _read(self, size: int) -> bytes:
        data = self._replies.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _describe_exit(self, status: int) -> str:
        if status >= 0:
            message = f"the runner stopped with exit status {status}"
        else:
            name = {known.value: known.name for known in signal.Signals}.get(-status)
            message = f"the model crashed with {name or f'signal {-status}'}"
            if name in _MEANING_OF_SIGNAL:
                message += f": {_MEANING_OF_SIGNAL[name]}"
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").strip()
        return f"{message}\n{log[-2000:]}" if log else message


def _pack(*numbers: int) -> bytes:
    return np.array(numbers, _NUMBER).tobytes()
