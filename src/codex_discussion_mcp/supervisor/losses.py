"""Builds the errors that say why one of Codex's processes has ended."""

import re
import signal

from codex_discussion_mcp.codex.refusals import NOTHING_RAN_AGAIN, without_noise
from codex_discussion_mcp.util.errors import DiscussionError

STDERR_BYTES = 4096  # How much of the end of a process's stderr is kept.
_QUOTED_BYTES = 400  # How much of stderr an error message quotes.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # Matches a terminal's colour code.
# Matches a line of a stack trace from Node or Rust, such as "  at main (a.js:1)" or "  3: main".
# A trace follows the error's cause, and would push the cause out of the quote.
_STACK_FRAME = re.compile(r"\s+at \S|\s+\d+: |(?i:stack backtrace:)|Node\.js v")


def lost(kind: str, cause: str) -> DiscussionError:
    """Return a CONNECTION_LOST error. `kind` is a word for the cause, such as "exited"."""
    return DiscussionError("CONNECTION_LOST", cause, kind=kind)


def death(status: int | None, name: str = "Codex") -> DiscussionError:
    """Return the error for a process that has ended with the exit status `status`.

    The status is None if the process that we started has not exited, as when it is a launcher and
    the real Codex has died.
    """
    if status is None:
        return lost("exited", f"{name} exited unexpectedly, or closed its output.")
    if status < 0:
        try:
            cause = signal.Signals(-status).name
        except ValueError:
            cause = "a signal"
        return lost("killed", f"{name} was killed by {cause} (exit status {status}).")
    return lost("exited", f"{name} exited with status {status}.")


def quoted_stderr(stderr: bytes) -> str:
    """Return a sentence that quotes the end of stderr, with a space in front, or else ""."""
    text = _COLOUR.sub("", stderr.decode(errors="replace"))
    lines = without_noise(text).splitlines()
    useful = " ".join(line.strip() for line in lines if not _STACK_FRAME.match(line))
    ending = useful.encode()[-_QUOTED_BYTES:].decode(errors="ignore").strip()
    return f" Its last error output was {ending!r}." if ending else ""


def with_stderr(reason: DiscussionError, stderr: bytes) -> DiscussionError:
    """Return a copy of `reason` that quotes stderr, and says that nothing was retried."""
    message = f"{reason}{quoted_stderr(stderr)} {NOTHING_RAN_AGAIN}"
    return DiscussionError(reason.code, message, **reason.details)
