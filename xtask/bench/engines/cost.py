"""What a durable step costs on Keelwork and on other engines; see README.md."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from statistics import median
from typing import NamedTuple

import contenders
import install
from contenders import STORES, Contender
from processes import Argv, Failed, Process, cpu_seconds, require_loopback, running, traced_syncs, with_descendants
from relay import relaying
from stores import DIRECT, Store

KEELWORK = Contender("**Keelwork**", "keelwork")
CONTENDERS = [
    KEELWORK,
    Contender("DBOS", "dbos"),
    Contender("Restate", "restate"),
    Contender("Temporal", "temporal"),
    Contender("Temporal, local activities", "temporal", "cheapest"),
    Contender("everruns", "everruns"),
]
# A turn is ten steps with a tool call, and one with the answer.
MODEL, TURN_STEPS, ANSWER_BYTES = "steps-10", 11, 100
# Turns at once.
ALONE, BUSY = 1, 16
# The stores that are compared for their size hold this many turns.
FEW, MANY = 1, 49
# More turns than any engine ends while it is watched.
ENDLESS = 1_000_000


class Options(contenders.Options):
    repeats: int
    budget: float
    seconds: float
    syncs: bool


class Sample(NamedTuple):
    """In milliseconds a step."""

    cpu: float
    wall: float


class Bench(NamedTuple):
    options: Options
    commands: dict[Contender, Argv]
    url: str
    relay_url: str

    def stats(self) -> dict[str, int]:
        with DIRECT.open(self.url.removesuffix("/v1") + "/stats", timeout=30) as response:
            counters: dict[str, int] = json.load(response)
        if counters["errors"]:
            raise Failed(f"the model refused a request: {counters['last_error']}")
        return counters

    def steps(self) -> int:
        return self.stats()["requests"]

    def command(self, contender: Contender, store: Store, sessions: int, at_once: int) -> Argv:
        """Keelwork's driver and the peers' programs each pass over the flags that only the other needs."""
        flags = ["--task", "cost", "--id", "cost", "--store", "sqlite", "--turns", "1", "--first-turn", "0"]
        flags += ["--url", self.relay_url if contender.engine == "everruns" else self.url]
        flags += ["--model", MODEL, "--sessions", str(sessions), "--concurrency", str(at_once)]
        return [*self.commands[contender], *flags, *store.flags()]

    def let_run(self, agent: Process, seconds: float, steps: int) -> None:
        """Waits for at least this time and this many steps."""
        goal = self.steps() + steps
        time.sleep(seconds)
        agent.wait_until(lambda: self.steps() >= goal, "more steps")
        if agent.has_ended():
            raise Failed(f"the agent ended: {agent.output()[-1000:]}")

    @contextmanager
    def under_load(self, contender: Contender, at_once: int) -> Iterator[tuple[Process, list[int]]]:
        """Gives a warmed-up agent on a new store, and the ids of all its processes and its server's."""
        with (
            contenders.scratch_folder(self.options) as folder,
            STORES[contender.engine](folder) as store,
            running(self.command(contender, store, ENDLESS, at_once), folder) as agent,
        ):
            self.let_run(agent, 0, 1)
            self.let_run(agent, self.options.seconds / 2, at_once * TURN_STEPS)
            pids = with_descendants([agent.child.pid, *store.server_pids])
            require_loopback(pids)
            yield agent, pids

    def sample(self, contender: Contender, at_once: int) -> Sample:
        with self.under_load(contender, at_once) as (agent, pids):
            steps, cpu, wall = self.steps(), cpu_seconds(pids), time.monotonic()
            self.let_run(agent, self.options.seconds, max(at_once, 4) * TURN_STEPS)
            steps, cpu, wall = self.steps() - steps, cpu_seconds(pids) - cpu, time.monotonic() - wall
        return Sample(1000 * cpu / steps, 1000 * wall / steps)

    def syncs_per_step(self, contender: Contender) -> float:
        with self.under_load(contender, ALONE) as (agent, pids), traced_syncs(pids) as count:
            steps, syncs = self.steps(), count()
            self.let_run(agent, self.options.seconds, 4 * TURN_STEPS)
            steps, syncs = self.steps() - steps, count() - syncs
        if not syncs:
            raise Failed("nothing was synced")
        return syncs / steps

    def stored_bytes(self, contender: Contender, turns: int) -> int:
        """Also checks that the work is done: every turn is answered, and no request is sent twice."""
        before = self.stats()
        with contenders.scratch_folder(self.options) as folder:
            with (
                STORES[contender.engine](folder) as store,
                running(self.command(contender, store, turns, min(turns, BUSY)), folder) as agent,
            ):
                agent.wait_until(lambda: agent.child.poll() == 0, "the agent to succeed")
                if f'{{"text_bytes":{turns * ANSWER_BYTES}}}' not in agent.output():
                    raise Failed(f"the agent printed {agent.output()[-1000:]!r}")
            after = self.stats()
            seen = [after[counter] - before[counter] for counter in ("turns", "requests", "streamed")]
            if seen != [turns, turns * TURN_STEPS, turns * TURN_STEPS]:
                raise Failed(f"for {turns} turns the model counted these answers, requests and streams: {seen}")
            return store.size()

    def bytes_per_step(self, contender: Contender) -> float:
        return (self.stored_bytes(contender, MANY) - self.stored_bytes(contender, FEW)) / ((MANY - FEW) * TURN_STEPS)


def collect(bench: Bench) -> dict[tuple[Contender, int], list[Sample]]:
    """The samples of each contender at each load, interleaved."""
    samples: defaultdict[tuple[Contender, int], list[Sample]] = defaultdict(list)
    spent: defaultdict[tuple[Contender, int], float] = defaultdict(float)
    for _, at_once, contender in product(range(bench.options.repeats), (ALONE, BUSY), bench.commands):
        key, started = (contender, at_once), time.monotonic()
        if spent[key] <= bench.options.budget:
            samples[key].append(bench.sample(contender, at_once))
            spent[key] += time.monotonic() - started
            print(f"{contender.title}, {at_once} at once: {samples[key][-1]}", file=sys.stderr)
    return samples


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def report_cost(bench: Bench) -> None:
    stored = {}
    for contender in bench.commands:
        stored[contender] = bench.bytes_per_step(contender)
        print(f"{contender.title}: {stored[contender]:.0f} bytes", file=sys.stderr)
    samples = collect(bench)
    cpu = {key: median(sample.cpu for sample in runs) for key, runs in samples.items()}
    rows = []
    for each in bench.commands:
        latency = median(sample.wall for sample in samples[each, ALONE])
        rows.append([each.title, *map(figure, [cpu[each, ALONE], cpu[each, BUSY], latency, stored[each] / 1024])])
    contenders.print_table(
        ["A step", "CPU, ms", f"CPU with {BUSY} turns at once, ms", "Latency, ms", "Stored, KiB"], rows
    )
    print()
    if peers := [each for each in bench.commands if each != KEELWORK]:
        for at_once in (ALONE, BUSY):
            least, cheapest = min((cpu[each, at_once], each.title) for each in peers)
            ratio = cpu[KEELWORK, at_once] / least
            print(f"With {at_once} at once, Keelwork takes {ratio:.2f} of the CPU of the cheapest peer, {cheapest}.")


def report_syncs(bench: Bench) -> None:
    rows = [[each.title, figure(bench.syncs_per_step(each))] for each in bench.commands]
    contenders.print_table(["A step", "Syncs"], rows)


def main() -> None:
    parser = contenders.parser_for(__doc__, CONTENDERS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--budget", type=float, default=8, help="stop repeating a sample after this many seconds")
    parser.add_argument("--seconds", type=float, default=1.5, help="the least time for which a sample watches")
    parser.add_argument("--syncs", action="store_true", help="only count each engine's syncs, with strace")
    options = parser.parse_args(namespace=Options())
    commands, program = contenders.prepare(CONTENDERS, options), install.model_server()
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as model:
        assert model.stdout is not None
        url = model.stdout.readline().strip()
        with relaying(url) as relay_url:
            report = report_syncs if options.syncs else report_cost
            try:
                report(Bench(options, commands, url, relay_url))
            except Failed as error:
                sys.exit(f"failed: {error}")


if __name__ == "__main__":
    main()
