"""The driver contract (see README.md), shared by the Python drivers."""

import argparse
import asyncio
import json
from collections.abc import Awaitable, Callable

parser = argparse.ArgumentParser()
for flag in ("url", "workload", "store", "dir", "model"):
    parser.add_argument(f"--{flag}", required=True)
for flag in ("sessions", "concurrency", "turns", "first-turn"):
    parser.add_argument(f"--{flag}", required=True, type=int)
args = parser.parse_args()
database = f"{args.dir}/sessions.db" if args.store == "sqlite" else None


async def lookup(key: str) -> str:
    """Look up a key."""
    return (f"{key};" * (1024 // (len(key) + 1) + 1))[:1024]


async def run(session: Callable[[str, list[str]], Awaitable[int]]) -> None:
    """`session(id, prompts)` runs one session and returns the bytes of text it was streamed."""

    async def worker(first: int) -> int:
        turns = range(args.first_turn, args.first_turn + args.turns)
        ids = range(first, args.sessions, args.concurrency)
        return sum([await session(str(i), [f"session {i} turn {t}" for t in turns]) for i in ids])

    print(json.dumps({"text_bytes": sum(await asyncio.gather(*map(worker, range(args.concurrency))))}))
