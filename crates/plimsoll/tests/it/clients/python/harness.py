"""What the scripts share. Each finds its server on loopback, at the port in REDIS_PORT."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

URL = f"redis://127.0.0.1:{int(os.environ['REDIS_PORT'])}"

# Seconds that turn a hang into a failure. No healthy wait comes near it.
PATIENCE = 60


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


@contextmanager
def running(line: str) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `python -m line` until the block ends, and then ends all that it forked."""
    command = [sys.executable, "-m", *line.split()]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def report_success() -> None:
    print("All checks passed")
