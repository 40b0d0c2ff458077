"""Builds or installs the peers in the benchmark's cache, on first use and again after a change."""

import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("BENCH_CACHE") or "~/.cache/agent-bench").expanduser().resolve()
TARGET, ENV = CACHE / "target", CACHE / "env"
RESTATE_VERSION = "1.8.1"
# It holds Temporal's server 1.31.0.
TEMPORAL_CLI_VERSION = "1.7.0"


def call(*argv: str | Path, cwd: Path = HERE) -> None:
    """Standard output is kept for the tables."""
    try:
        subprocess.run(argv, cwd=cwd, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"setup failed: {error}")


def install_once(name: str, pins: str, *commands: list[str | Path]) -> None:
    installed = ENV / f"{name}.pins"
    if not installed.exists() or installed.read_text() != pins:
        ENV.mkdir(parents=True, exist_ok=True)
        for command in commands:
            call(*command)
        installed.write_text(pins)


def rust_program(workspace: Path, name: str, *selection: str) -> Path:
    call("cargo", "build", "--quiet", "--release", "--locked", "--target-dir", TARGET, *selection, cwd=workspace)
    return TARGET / "release" / name


def model_server() -> Path:
    return rust_program(HERE.parent, "model-server", "--package", "model-server")


def rust_agent(engine: str) -> list[str | Path]:
    return [rust_program(HERE / "peers", f"{engine}-agent", "--bin", f"{engine}-agent")]


def langgraph_agent() -> list[str | Path]:
    """In the environment that `../run` makes for LangGraph's driver."""
    pins, python = HERE.parent / "drivers/langgraph/requirements.txt", ENV / "langgraph/bin/python"
    create: list[str | Path] = [sys.executable, "-m", "venv", ENV / "langgraph"]
    install_once("langgraph", pins.read_text(), create, [python, "-m", "pip", "install", "-q", "-r", pins])
    return [python, HERE / "peers/langgraph_agent.py"]


def restate_server() -> Path:
    # Not the package that wraps this one, because that reports its installation.
    package = f"@restatedev/restate-server-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"
    npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"]
    install_once("restate", RESTATE_VERSION, [*npm, "--prefix", ENV / "restate", f"{package}@{RESTATE_VERSION}"])
    return ENV / "restate/node_modules" / package / "bin/restate-server"


def temporal_cli() -> Path:
    create: list[str | Path] = ["micromamba", "create", "-qy", "-p", ENV / "temporal", "-c", "conda-forge"]
    install_once("temporal", TEMPORAL_CLI_VERSION, [*create, f"temporalio-cli={TEMPORAL_CLI_VERSION}"])
    return ENV / "temporal/bin/temporal"
