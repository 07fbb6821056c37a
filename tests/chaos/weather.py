"""Tells the clients whether a fault can be to blame for what they see."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE = 180


class Weather:
    def __init__(self) -> None:
        self.changes = 0  # Odd during a fault.
        self.changed = threading.Condition()

    def change(self) -> None:
        with self.changed:
            self.changes += 1
            self.changed.notify_all()

    @contextmanager
    def storm(self) -> Iterator[None]:
        """It must last until the server has got over the fault."""
        self.change()
        try:
            yield
        finally:
            self.change()

    def calm_since(self, changes: int) -> bool:
        return changes == self.changes and changes % 2 == 0

    def await_calm(self) -> int:
        with self.changed:
            assert self.changed.wait_for(lambda: self.changes % 2 == 0, PATIENCE), "a fault never ended"
            return self.changes
