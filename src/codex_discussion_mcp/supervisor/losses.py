"""Words the loss of one of Codex's processes."""

import re
import signal

from codex_discussion_mcp.codex.refusals import NOTHING_RAN_AGAIN, without_noise
from codex_discussion_mcp.util.errors import DiscussionError

STDERR_BYTES = 4096
_QUOTED_BYTES = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The stack traces of Node and Rust follow the cause, and would push it out of the quote.
_STACK_FRAME = re.compile(r"\s+at \S|\s+\d+: |(?i:stack backtrace:)|Node\.js v")


def lost(kind: str, cause: str) -> DiscussionError:
    return DiscussionError("CONNECTION_LOST", cause, kind=kind)


def death(status: int | None, name: str = "Codex") -> DiscussionError:
    if status is None:
        return lost("exited", f"{name} exited below its launcher, or closed its output.")
    if status < 0:
        cause = next((known.name for known in signal.Signals if known == -status), "a signal")
        return lost("killed", f"{name} was killed by {cause} (exit status {status}).")
    return lost("exited", f"{name} exited with status {status}.")


def quoted_stderr(stderr: bytes) -> str:
    """A sentence with the end of a process's stderr, or nothing."""
    lines = without_noise(_COLOUR.sub("", stderr.decode(errors="replace"))).splitlines()
    useful = " ".join(line.strip() for line in lines if not _STACK_FRAME.match(line))
    words = useful.encode()[-_QUOTED_BYTES:].decode(errors="ignore").strip()
    return f" Its stderr ended: {words!r}." if words else ""


def with_stderr(reason: DiscussionError, stderr: bytes) -> DiscussionError:
    message = f"{reason}{quoted_stderr(stderr)} {NOTHING_RAN_AGAIN}"
    return DiscussionError(reason.code, message, **reason.details)
