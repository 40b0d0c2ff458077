"""Where each engine keeps its state: a file, or a server on loopback. Each syncs its commits and reports to nobody."""

import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import install
from processes import Failed, free_port, require_loopback, running, with_descendants

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

RESTATE_CONFIG = """
base-dir = "data"
listen-mode = "tcp"
bind-address = "127.0.0.1:{node}"
advertised-address = "http://127.0.0.1:{node}/"
advertised-host = "127.0.0.1"
disable-telemetry = true
disable-prometheus = true
log-filter = "warn"

[admin]
bind-address = "127.0.0.1:{admin}"
disable-web-ui = true

[ingress]
bind-address = "127.0.0.1:{ingress}"
"""


class Store(NamedTuple):
    # Makes the flags by which one run of an agent, and its restart, finds the store.
    flags: Callable[[], list[str]]
    server_pids: list[int]
    # The bytes that it holds, once it has been stopped.
    size: Callable[[], int]


def folder_size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def sqlite_size(folder: Path) -> int:
    """Without the write-ahead logs, whose space is used again."""
    for database in folder.rglob("*.db"):
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return folder_size(folder)


def succeeds(*argv: str | Path) -> bool:
    return subprocess.run(argv, capture_output=True).returncode == 0


def answers(url: str) -> bool:
    try:
        with DIRECT.open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def embedded(folder: Path) -> Iterator[Store]:
    def flags() -> list[str]:
        own = folder / secrets.token_hex(4)
        own.mkdir()
        return ["--dir", str(own)]

    yield Store(flags, [], lambda: sqlite_size(folder))


def postgres_programs() -> Path:
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        raise Failed("PostgreSQL is not installed; `apt-get install postgresql`")
    return found[-1].parent


@contextmanager
def postgres(folder: Path) -> Iterator[Store]:
    """With the default settings. Under root it runs as the user `postgres`."""
    programs, port, password = postgres_programs(), str(free_port()), secrets.token_hex(16)
    user = "postgres" if os.geteuid() == 0 else None
    (folder / "password").write_text(password)
    if user:
        shutil.chown(folder, user)
        shutil.chown(folder / "password", user)
    options = ["--no-sync", "--username=bench", "--auth=password", "--pwfile=password", "--encoding=UTF8", "--locale=C"]
    with running([programs / "initdb", "--pgdata=data", *options], folder, user=user) as initdb:
        initdb.wait_until(lambda: initdb.child.poll() == 0, "initdb")
    argv: list[str | Path] = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
    with running(argv, folder, stop=signal.SIGINT, user=user) as server:
        server.wait_until(lambda: succeeds(programs / "pg_isready", "-h", "127.0.0.1", "-p", port), "PostgreSQL")
        require_loopback(with_descendants([server.child.pid]))
        url = f"postgres://bench:{password}@127.0.0.1:{port}/postgres"
        # `base` has the tables and indexes, and not the write-ahead log.
        yield Store(lambda: ["--server", url], [server.child.pid], lambda: folder_size(folder / "data/base"))


@contextmanager
def restate(folder: Path) -> Iterator[Store]:
    """One node, with the default storage settings."""
    ports = {name: free_port() for name in ("node", "admin", "ingress")}
    admin, ingress = (f"http://127.0.0.1:{ports[name]}" for name in ("admin", "ingress"))
    (folder / "restate.toml").write_text(RESTATE_CONFIG.format(**ports))
    with running([install.restate_server(), "--config-file", "restate.toml"], folder, stop=signal.SIGTERM) as server:
        server.wait_until(lambda: answers(f"{admin}/health") and answers(f"{ingress}/restate/health"), "Restate")
        require_loopback([server.child.pid])
        yield Store(
            lambda: ["--server", ingress, "--admin", admin, "--port", str(free_port())],
            [server.child.pid],
            lambda: folder_size(folder / "data"),
        )


@contextmanager
def temporal(folder: Path) -> Iterator[Store]:
    """The development server, which is the real one in a single process, on SQLite as Keelwork has it."""
    cli, port = install.temporal_cli(), str(free_port())
    argv: list[str | Path] = [cli, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    argv += ["--db-filename", "temporal.db", "--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
    argv += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    with running(argv, folder, stop=signal.SIGINT) as server:
        server.wait_until(lambda: "Temporal Server:" in server.output(), "Temporal")
        require_loopback([server.child.pid])
        yield Store(lambda: ["--server", f"http://127.0.0.1:{port}"], [server.child.pid], lambda: sqlite_size(folder))
