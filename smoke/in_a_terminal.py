"""Runs a command in a real pseudo-terminal, and collects what it draws."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path


def drawn_by(
    command: Sequence[str], env: Mapping[str, str], cwd: Path, rows: int = 100
) -> Iterator[bytes]:
    """Yields the output piece by piece. The terminal has 80 columns."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, 80, 0, 0))
    env = {"TERM": "xterm-256color", "LANG": "C.UTF-8", **env}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env, cwd=cwd):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:  # It ends with an error.
            yield from iter(lambda: screen.read(65536), b"")
