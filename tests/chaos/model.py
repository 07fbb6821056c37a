"""What the server has promised."""

from dataclasses import dataclass, field, replace
from enum import Enum


class State(Enum):
    RUNNING = "running"
    ASLEEP = "at rest with its memory"
    OFF = "at rest with only its disk"
    GONE = "deleted"


STATES = {
    "running": State.RUNNING,
    "paused": State.ASLEEP,
    "suspended": State.ASLEEP,
    "stopped": State.OFF,
    "failed": State.OFF,
    "deleted": State.GONE,
}


@dataclass(frozen=True)
class Contents:
    """Each file has a name of its own, and holds that name. So has each value in memory."""

    files: frozenset[str] = frozenset()
    memory: frozenset[str] = frozenset()
    doubtful: frozenset[str] = frozenset()  # Writes that failed, which may have left anything.
    may_forget: bool = False  # Its guest was killed, and it may have booted again since.

    def without_memory(self) -> "Contents":
        return replace(self, memory=frozenset(), may_forget=False)


@dataclass(eq=False)
class Sandbox:
    id: str
    contents: Contents = Contents()
    state: State = State.RUNNING
    token: str = ""
    reaches: set[str] = field(default_factory=set)  # The one host that its policy allows is among these, if known.
    checkpoints: list[tuple[str, Contents]] = field(default_factory=list)
    template: str = ""  # The snapshot that it, or what it is a fork of, was made from.
    blows: int = 0  # How often a fault has killed its guest,
    blows_seen: int = 0  # and how many of those `state` accounts for.

    @property
    def struck(self) -> bool:
        return self.blows != self.blows_seen

    def saved(self, memory: bool) -> Contents:
        """What a copy of it that has just been made holds."""
        contents = replace(self.contents, may_forget=self.contents.may_forget or self.struck)
        return contents if memory else contents.without_memory()
