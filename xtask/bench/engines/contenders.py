"""The engines that are compared, and what both commands need to choose, start and list them."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import install
import stores
from processes import Argv
from stores import Store

STORES: dict[str, Callable[[Path], AbstractContextManager[Store]]] = {
    "keelwork": stores.embedded,
    "dbos": stores.postgres,
    "restate": stores.restate,
    "temporal": stores.temporal,
    "everruns": stores.embedded,
    "langgraph": stores.embedded,
}


class Contender(NamedTuple):
    """One row of a table."""

    title: str
    engine: str
    setting: str = "default"


class Options(argparse.Namespace):
    keelwork: Path
    peers: str
    data: Path


def parser_for(description: str | None, contenders: Sequence[Contender]) -> argparse.ArgumentParser:
    peers = ",".join(dict.fromkeys(each.engine for each in contenders if each.engine != "keelwork"))
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--keelwork", type=Path, required=True, help="Keelwork's program, which `cargo xtask` supplies")
    parser.add_argument("--peers", default=peers, help=f"any of {peers} (default: all)")
    parser.add_argument("--data", type=Path, default=Path("/var/tmp"), help="a folder on a real disk, for the stores")
    return parser


def prepare(contenders: Sequence[Contender], options: Options) -> dict[Contender, Argv]:
    """Installs the chosen contenders, and gives the command of each."""
    chosen = {"keelwork", *filter(None, options.peers.split(","))}
    if unknown := chosen - {each.engine for each in contenders}:
        sys.exit(f"unknown peers: {', '.join(unknown)}")
    # So that servers are stopped and their folders deleted.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    def program(engine: str) -> Argv:
        if engine == "keelwork":
            return [options.keelwork.resolve()]
        return install.langgraph_agent() if engine == "langgraph" else install.rust_agent(engine)

    return {each: [*program(each.engine), "--setting", each.setting] for each in contenders if each.engine in chosen}


@contextmanager
def scratch_folder(options: Options) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=options.data.resolve(), prefix="engine-bench-") as folder:
        yield Path(folder)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in [columns, ["---"] * len(columns), *rows]:
        print("|", " | ".join(cells), "|")
