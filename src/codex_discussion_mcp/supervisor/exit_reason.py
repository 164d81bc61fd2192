"""Says how a child ended."""

import re
import signal

from codex_discussion_mcp.codex.refusals import without_noise
from codex_discussion_mcp.errors import DiscussionError

STDERR_BYTES = 4096
_QUOTED_BYTES = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def lost(kind: str, cause: str) -> DiscussionError:
    return DiscussionError("CONNECTION_LOST", cause, kind=kind)


def death(status: int | None) -> DiscussionError:
    if status is None:
        return lost("exited", "Codex exited below its launcher, or closed its output.")
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), "a signal")
        return lost("killed", f"Codex was killed by {name} (exit status {status}).")
    return lost("exited", f"Codex exited with status {status}.")


def with_stderr(reason: DiscussionError, stderr: bytes) -> DiscussionError:
    lines = without_noise(_COLOUR.sub("", stderr.decode(errors="replace"))).splitlines()
    useful = " ".join(line.strip() for line in lines)
    words = useful.encode()[-_QUOTED_BYTES:].decode(errors="ignore").strip()
    quote = f" Its stderr ended: {words!r}." if words else ""
    message = f"{reason}{quote} Nothing was run again. Your next message starts a new Codex."
    return DiscussionError(reason.code, message, **reason.details)
