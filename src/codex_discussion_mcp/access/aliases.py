"""What is mounted where on Linux."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    device: str
    source: Path  # Within its file system.
    point: Path
    kind: str


def mounts() -> list[Mount]:
    """Empty on a system with no /proc."""
    lines: list[bytes] = []
    with suppress(OSError):
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    rows = (line.split() for line in lines)
    return [
        Mount(row[2].decode(), _path(row[3]), _path(row[4]), row[row.index(b"-") + 1].decode())
        for row in rows
    ]


def mounted_file_systems() -> dict[Path, str]:
    return {mount.point: mount.kind for mount in mounts()}


def _path(field: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field)))
