import argparse
import random
import secrets
import sys
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from statistics import median

from tests import chaos
from tests.blackbox.state import assert_empties
from tests.blackbox.wire import MIB, descriptors, listed, settles
from tests.chaos.api import Api
from tests.chaos.client import Client
from tests.chaos.faults import Faults
from tests.chaos.weather import Weather
from tests.harness import Server, resident_bytes
from tests.lab import Lab
from tests.native.warm import drain

SETTINGS = """
host: {max_pool_mib: 4096, memory_overcommit: 1024, queue_seconds: 1}
volumes: {size_mib: 256}
warm: {max: 4}
snapshots: {suspend_after_seconds: 1, keep_local_seconds: 0, disk_interval_seconds: 10, disk_keep: 2,
            full_interval_seconds: 60, full_keep: 1}
"""
PORT = 4780  # No outgoing connection takes it while the server is down.
RESTARTS_UNTIL = 0.6  # One server runs the rest, so that a leak has time to show.
GROWTH_ALLOWED = 2 * MIB
JUDGE_MEMORY_FROM = 600  # Seconds. A shorter run ends before the server has warmed up.


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/soak", description=chaos.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=1800, help="the least that it lasts; 1800 by default")
    parser.add_argument("--sandboxes", type=int, default=10000, help="the least that it makes; 10000 by default")
    parser.add_argument("--faults", type=int, default=120, help="120 by default")
    parser.add_argument("--clients", type=int, default=6, help="6 by default")
    parser.add_argument("--brief", type=float, default=0.8, help="the share of steps that use a sandbox just once")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    return parser.parse_args()


class Run:
    def __init__(self, server: Server, options: argparse.Namespace) -> None:
        self.server, self.options = server, options
        self.weather = Weather()
        self.clients = [Client(Api(server, self.weather), f"c{n}", options.seed) for n in range(options.clients)]
        self.faults = Faults(server, self.clients, options.seed)
        self.struck: Counter[str] = Counter()
        self.memory: list[int] = []  # Of the last server, before each fault.
        self.over = threading.Event()
        self.began = time.monotonic()

    def counts(self) -> Counter[str]:
        return sum((Counter(dict(client.counts)) for client in self.clients), Counter())

    def call(self, client: Client) -> None:
        while not self.over.is_set():
            client.step(self.options.brief)

    def await_progress(self, share: float) -> bool:
        """Until that share of both the time and the sandboxes has passed. False if the run has failed meanwhile."""
        while (
            time.monotonic() - self.began < share * self.options.seconds
            or self.counts()["sandboxes"] < share * self.options.sandboxes
        ):
            if self.over.wait(0.2):
                return False
        return True

    def strike(self) -> None:
        """Deals the faults like cards, so that a short run has every kind."""
        dice, total, deck = random.Random(self.options.seed), self.options.faults, []
        for number in range(total):
            if self.over.wait(dice.uniform(0.5, 1)) or not self.await_progress((number + dice.random()) / total):
                return
            with_restarts = number < total * RESTARTS_UNTIL or self.options.seconds < JUDGE_MEMORY_FROM
            if not with_restarts:
                self.memory.append(resident_bytes(self.server.process.pid, "RssAnon"))
                deck = [fault for fault in deck if fault not in self.faults.restarts()]
            if not deck:
                deck = self.faults.others() + self.faults.restarts() * with_restarts
                dice.shuffle(deck)
            fault = deck.pop()
            elapsed, made = time.monotonic() - self.began, self.counts()["sandboxes"]
            print(f"{elapsed:6.0f} s, {made:5} sandboxes: {fault.__name__}", flush=True)
            with self.weather.storm():
                fault()
            self.struck[fault.__name__] += 1
        self.await_progress(1)
        self.over.set()

    def go(self) -> None:
        with ThreadPoolExecutor(len(self.clients) + 1) as pool:
            jobs = [pool.submit(self.strike), *(pool.submit(self.call, client) for client in self.clients)]
            try:
                ended, _ = wait(jobs, return_when=FIRST_EXCEPTION)
            finally:
                self.over.set()
        for job in [*ended, *jobs]:  # The first to fail is the cause.
            job.result()

    def judge_memory(self) -> None:
        quarter = len(self.memory) // 4
        if quarter > 0:
            _, early, _, late = (median(self.memory[n * quarter : (n + 1) * quarter]) for n in range(4))
            print("the last server's own memory, in MiB:", *(f"{size / MIB:.1f}" for size in self.memory))
            print(f"its median was {early / MIB:.1f} in the second quarter of that, and {late / MIB:.1f} in the last")
            assert late - early < GROWTH_ALLOWED, "the server's memory grows"


def main(options: argparse.Namespace) -> None:
    print(f"seed {options.seed}", flush=True)
    with Lab() as lab:
        server = lab.server(SETTINGS)
        server.port = PORT
        (server.directory / "storage").mkdir()
        with server:
            (server.data_dir / "storage").symlink_to(server.directory / "storage")
            idle = descriptors(server)
            try:
                run = Run(server, options)
                run.go()
                for client in run.clients:
                    client.finish()
                assert (listed(server), server.api("GET", "/snapshots").json) == ([], []), "nobody made these"
                drain(server)
                assert_empties(server)
                settles(lambda: max(descriptors(server) - idle - 16, 0), 0)  # It opens a few only when it needs them.
                assert server.stop() == 0
            except BaseException:
                print("The server's log ends:", server.log.read_text()[-6000:], sep="\n", file=sys.stderr)
                raise
    for title, counts in (("calls", run.counts()), ("faults", run.struck)):
        print(f"{title}:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))
    run.judge_memory()
    made, elapsed = run.counts()["sandboxes"], time.monotonic() - run.began
    print(f"{elapsed:.0f} s, {made} sandboxes and {run.struck.total()} faults: nothing was lost or left behind")


main(parse())
