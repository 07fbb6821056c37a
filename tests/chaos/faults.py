"""The faults. Each returns once the server has got over it."""

import os
import random
import signal
import time
from collections.abc import Callable, Sequence

from tests.blackbox.state import fill_pool, kill_guests, query
from tests.blackbox.wire import MIB, Box
from tests.chaos.client import Client
from tests.harness import Server, wait_for
from tests.lab import plan
from tests.network.guest import gateway_pids

LEFT_IN_A_FULL_POOL = 400 * MIB  # Less than the server's reserve.


class Faults:
    def __init__(self, server: Server, clients: Sequence[Client], seed: int) -> None:
        self.server, self.clients = server, clients
        self.dice = random.Random(f"{seed} faults")
        self.storage = server.data_dir / "storage"
        gateway_pids(server)

    def restarts(self) -> list[Callable[[], None]]:
        return [self.kill_server, self.kill_server, self.stop_server]

    def others(self) -> list[Callable[[], None]]:
        own_pool = (self.server.data_dir / "pool.img").exists()  # Else the pool is the host's own filesystem.
        return [self.kill_gateway, self.kill_guest, self.kill_guest, self.cut_storage, *[self.fill_pool] * own_pool]

    def last_a_while(self) -> None:
        time.sleep(self.dice.uniform(0.5, 2))

    def restart(self, how: signal.Signals) -> None:
        status = self.server.stop(how)
        assert status == (-how if how == signal.SIGKILL else 0), f"the server had ended with status {status}"
        self.server.start()
        gateway_pids(self.server)

    def kill_server(self) -> None:
        self.restart(signal.SIGKILL)

    def stop_server(self) -> None:
        self.restart(signal.SIGTERM)

    def kill_gateway(self) -> None:
        with Box(self.server) as witness:
            (pid,) = wait_for(lambda: gateway_pids(self.server), "a gateway")
            os.kill(pid, signal.SIGKILL)
            wait_for(lambda: gateway_pids(self.server) not in ([], [pid]), "a new gateway")
            connect = f"timeout 1 bash -c ': </dev/tcp/{plan.COM}/{plan.ECHO}'"
            wait_for(lambda: witness.run(connect).end["status"] == "exit status 0", "traffic to flow again")

    def kill_guest(self) -> None:
        def choose() -> tuple[str, str] | None:
            boxes = [box for client in self.clients for box in list(client.sandboxes)]
            box = self.dice.choice(boxes) if boxes else None
            slots = query(self.server, "SELECT slot FROM sandboxes WHERE id = ? AND slot <> ''", box and box.id)
            if not box or not slots:
                return None
            box.blows += 1
            return box.id, slots[0]

        sandbox, slot = wait_for(choose, "a guest to kill", 120)
        kill_guests(self.server, slot)
        unnoticed = "SELECT id FROM sandboxes WHERE id = ? AND slot = ? AND state IN ('running', 'paused')"
        wait_for(lambda: not query(self.server, unnoticed, sandbox, slot), "the server to notice", 120)
        busy = "SELECT id FROM operations WHERE sandbox = ? AND state = 'running'"
        wait_for(lambda: not query(self.server, busy, sandbox), "the server to finish", 120)

    def cut_storage(self) -> None:
        """The storage is a link, so that it can be made to lead nowhere in one step."""

        def lead_to(target: str) -> None:
            self.storage.with_suffix(".new").symlink_to(target)
            self.storage.with_suffix(".new").replace(self.storage)

        whole = os.readlink(self.storage)
        lead_to("/dev/null")
        self.last_a_while()
        lead_to(whole)

    def fill_pool(self) -> None:
        def count(text: str) -> int:
            return self.server.log.read_text().count(text)

        full, free = "sandboxes cannot write until some is freed", "the disk pool has room again"
        before = count(full)
        ballast = fill_pool(self.server, LEFT_IN_A_FULL_POOL)
        wait_for(lambda: count(full) > before, "the pool to be full")
        self.last_a_while()
        ballast.unlink()
        wait_for(lambda: count(free) == count(full), "the pool to have room", 120)
        with Box(self.server):  # Guests that were starting meanwhile are told at the next look.
            self.last_a_while()
