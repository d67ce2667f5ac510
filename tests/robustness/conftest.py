import contextlib

import pytest

from fuzzing.worker import Caps, Worker


@pytest.fixture(scope="session")
def worker(tmp_path_factory):
    """Loads, compiles and runs files in another process, with little time and memory."""
    caps = Caps(seconds=20, memory_bytes=3 << 30)
    with contextlib.closing(Worker(caps, tmp_path_factory.mktemp("worker"))) as started:
        yield started
