"""All that differs between Linux and macOS, as values. A test can choose either on any machine."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    no_namespace: str | None = None  # Why replays run in a copy, if they always do.


LINUX = System()
MACOS = System(no_namespace="macOS cannot give a command a loopback or a file system of its own")
CURRENT = MACOS if sys.platform == "darwin" else LINUX


def system() -> System:
    return CURRENT
