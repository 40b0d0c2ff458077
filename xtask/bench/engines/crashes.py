"""What becomes of a refund when its agent is killed, on Keelwork and on other engines; see README.md."""

import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import contenders
from contenders import STORES, Contender
from processes import Argv, Failed, require_loopback, running
from stores import Store
from world import REFUNDED, UNCONFIRMED, Point, World, serving

CONTENDERS = [
    Contender("**Keelwork**", "keelwork"),
    Contender("DBOS", "dbos"),
    Contender("Restate", "restate"),
    Contender("Restate, safest", "restate", "safest"),
    Contender("Temporal", "temporal"),
    Contender("Temporal, safest", "temporal", "safest"),
    Contender("Temporal, local activities", "temporal", "cheapest"),
    Contender("everruns", "everruns"),
    Contender("LangGraph", "langgraph"),
    Contender("LangGraph, safest", "langgraph", "safest"),
]
# These wait for a timeout after a crash, so their trials overlap, this many seconds apart.
OVERLAPPED, STAGGER = {"temporal", "everruns"}, 0.5
# A turn that has no answer this many seconds after the restart is lost.
PATIENCE = 90
# With no crash: the call, and the answer.
MODEL_REPLIES = 2


class Options(contenders.Options):
    point: str | None
    repeats: int


class Trial(NamedTuple):
    payments: list[str]
    model_replies: int
    answer: str | None
    # From the restart to the answer.
    seconds: float


def points(contender: Contender, options: Options) -> list[Point]:
    """One for each trial."""
    chosen = [Point[options.point.upper()]] if options.point else [*Point]
    # LangGraph's call acknowledges nothing before it returns the answer.
    return [point for point in chosen if (contender.engine, point) != ("langgraph", Point.ACCEPTED)] * options.repeats


def run_trial(program: Argv, store: Store, folder: Path, point: Point | None) -> Trial:
    """Kills the agent at `point`, and starts it again at once. The request is not sent again."""
    world = World()
    argv = [*program, "--model", "refunds", "--id", f"trial-{secrets.token_hex(4)}", *store.flags()]
    if point:
        with serving(world) as url, ExitStack() as stack:
            # The lock holds requests back until the trap is set.
            with world.lock:
                agent = stack.enter_context(running([*argv, "--url", url, "--task", "start"], folder))
                world.trap = point, agent.child.kill
            agent.wait_until(world.has_killed_agent, f"the point {point.value}")
        world.trap = None
    with serving(world) as url:
        started = time.monotonic()
        with running([*argv, "--url", url, "--task", "resume" if point else "start"], folder) as agent:
            try:
                agent.wait_until(lambda: world.answer is not None, "the answer", PATIENCE)
            except Failed as error:
                print(error, file=sys.stderr)
            require_loopback([agent.child.pid, *store.server_pids])
    if world.answer not in (None, UNCONFIRMED) and not (world.answer == REFUNDED and world.payments):
        raise Failed(f"after {len(world.payments)} payments, the answer was {world.answer!r}")
    return Trial(world.payments, world.model_replies, world.answer, world.answered_at - started)


def run_trials(contender: Contender, program: Argv, options: Options) -> list[Trial]:
    with contenders.scratch_folder(options) as folder, STORES[contender.engine](folder) as store:
        control = run_trial(program, store, folder, None)
        if (len(control.payments), control.model_replies, control.answer) != (1, MODEL_REPLIES, REFUNDED):
            raise Failed(f"{contender.title} goes wrong with no crash: {control}")
        if contender.engine not in OVERLAPPED:
            return [run_trial(program, store, folder, point) for point in points(contender, options)]
        with ThreadPoolExecutor(32) as pool:
            pending = []
            for point in points(contender, options):
                pending.append(pool.submit(run_trial, program, store, folder, point))
                time.sleep(STAGGER)
            return [trial.result() for trial in pending]


def summarize(trials: list[Trial]) -> dict[str, str]:
    seconds = [trial.seconds for trial in trials if trial.answer is not None]
    counts = {
        "Kills": len(trials),
        "Paid twice": sum(len(trial.payments) > 1 for trial in trials),
        "Twice, with a new key": sum(len(set(trial.payments)) > 1 for trial in trials),
        "Left unknown": sum(trial.answer == UNCONFIRMED for trial in trials),
        "Never paid": sum(not trial.payments for trial in trials),
        "Turns lost": len(trials) - len(seconds),
        "Model replies lost": sum(max(0, trial.model_replies - MODEL_REPLIES) for trial in trials),
    }
    recovery = f"{median(seconds):.2f} / {max(seconds):.2f}" if seconds else "never"
    return {column: str(count) for column, count in counts.items()} | {"Recovery, s: median / most": recovery}


def main() -> None:
    parser = contenders.parser_for(__doc__, CONTENDERS)
    parser.add_argument("--point", choices=[point.name.lower() for point in Point], help="kill only there")
    parser.add_argument("--repeats", type=int, default=3, help="kills at each point")
    options = parser.parse_args(namespace=Options())
    rows = []
    for contender, program in contenders.prepare(CONTENDERS, options).items():
        try:
            trials = run_trials(contender, program, options)
        except Failed as error:
            sys.exit(f"{contender.title} failed: {error}")
        for point, trial in zip(points(contender, options), trials, strict=True):
            print(f"{contender.title}, {point.value}: {trial}", file=sys.stderr)
        rows.append({"": contender.title} | summarize(trials))
    contenders.print_table([*rows[0]], [[*row.values()] for row in rows])


if __name__ == "__main__":
    main()
