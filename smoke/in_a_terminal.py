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

VARIABLES = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}


def drawn_by(command: Sequence[str], env: Mapping[str, str], cwd: Path) -> Iterator[bytes]:
    """Yields the output piece by piece. The terminal has 80 columns."""
    ours, theirs = open_terminal(rows=100)
    env = {**VARIABLES, **env}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env, cwd=cwd):
        os.close(theirs)
        yield from read_screen(ours)


def open_terminal(rows: int) -> tuple[int, int]:
    """Return the descriptor from which to read the screen, and the one for the command."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, 80, 0, 0))
    return ours, theirs


def read_screen(descriptor: int) -> Iterator[bytes]:
    with suppress(OSError), open(descriptor, "rb", buffering=0) as screen:  # It ends with an error.
        yield from iter(lambda: screen.read(65536), b"")
