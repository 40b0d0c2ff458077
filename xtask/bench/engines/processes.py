"""Starting processes, and watching them from outside."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

Argv = Sequence[str | Path]

# No process inherits proxy settings, API keys or tracing settings.
ENVIRONMENT = {"PATH": os.environ["PATH"], "DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false"}


class Failed(Exception):
    """A measurement could not be taken."""


class Process(NamedTuple):
    child: subprocess.Popen[bytes]
    log: IO[bytes]

    def output(self) -> str:
        return os.pread(self.log.fileno(), 1 << 24, 0).decode(errors="replace").strip()

    def has_ended(self) -> bool:
        return self.child.poll() is not None

    def wait_until(self, is_done: Callable[[], bool], what: str, seconds: float = 120) -> None:
        """Fails if the process ends first."""
        deadline = time.monotonic() + seconds
        while True:
            had_ended = self.has_ended()
            if is_done():
                return
            if had_ended or time.monotonic() > deadline:
                raise Failed(f"waited in vain for {what}: {self.output()[-1000:]}")
            time.sleep(0.02)


@contextmanager
def running(argv: Argv, home: Path, stop: int = signal.SIGKILL, user: str | None = None) -> Iterator[Process]:
    """Runs a program in the folder `home`, and sends it `stop` in the end."""
    env = {**ENVIRONMENT, "HOME": str(home)}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(argv, cwd=home, env=env, user=user, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as child,
    ):
        try:
            yield Process(child, log)
        finally:
            child.send_signal(stop)
            try:
                child.wait(90)
            finally:
                child.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def stat_fields(pid: int) -> list[str]:
    """Those of /proc/PID/stat from the third on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def with_descendants(pids: list[int]) -> list[int]:
    parents = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            parents[pid] = int(stat_fields(pid)[1])
    family = [*pids]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


def cpu_seconds(pids: list[int]) -> float:
    """The user and system time so far of these processes, with all their threads and their children that have ended."""
    total = 0.0
    for pid in pids:
        # One that ends meanwhile is counted by its parent.
        with suppress(OSError):
            children = sum(map(int, stat_fields(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
            # The id that clock_getcpuclockid(3) gives.
            total += children + time.clock_gettime(~pid << 3 | 2)
    return total


def require_loopback(pids: list[int]) -> None:
    """Fails if one of these processes has a TCP or UDP socket on an address other than 127.0.0.1."""
    sockets = subprocess.run(["ss", "-Hatunp"], capture_output=True, text=True, check=True).stdout
    for line in sockets.splitlines():
        if any(f"pid={pid}," in line for pid in pids) and not line.split()[4].startswith("127.0.0.1:"):
            raise Failed(f"a socket is not on loopback: {line}")


@contextmanager
def traced_syncs(pids: list[int]) -> Iterator[Callable[[], int]]:
    """Gives a function that counts the syncs of these processes so far."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        argv = ["strace", "-f", "-e", "trace=fsync,fdatasync", "-o", str(trace), *(f"-p{pid}" for pid in pids)]
        with running(argv, Path(folder), stop=signal.SIGINT) as strace:
            strace.wait_until(lambda: strace.output().count("attached") >= len(pids), "strace to attach")
            yield lambda: trace.read_text().count("sync(")
