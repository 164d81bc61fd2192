"""Tells cheaply whether files have changed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Stamp:
    """Take it before the files are read: a change in between then counts as one."""

    states: dict[Path, object]

    @classmethod
    def of(cls, paths: Iterable[Path]) -> Self:
        return cls({path: _state(path) for path in paths})

    def holds(self) -> bool:
        return all(_state(path) == state for path, state in self.states.items())

    def __or__(self, other: "Stamp") -> "Stamp":
        return Stamp(self.states | other.states)


def _state(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
