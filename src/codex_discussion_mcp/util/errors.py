"""The failures that a caller can be told about."""

import errno
import logging
from typing import Literal

from codex_discussion_mcp.util.wire import one_line

Code = Literal[
    "INVALID_ARGUMENT",
    "INVALID_MODEL",
    "INVALID_EFFORT",
    "EFFORT_REQUIRED",
    "INVALID_CURSOR",
    "INVALID_POLICY",
    "DISCUSSION_NOT_FOUND",
    "TURN_NOT_FOUND",
    "DISCUSSION_BUSY",
    "TOO_MANY_DISCUSSIONS",
    "CODEX_NOT_FOUND",
    "NOT_LOGGED_IN",
    "SANDBOX_UNAVAILABLE",
    "ISOLATION_FAILED",
    "CONNECTION_LOST",
    "RPC_TIMEOUT",
    "APP_SERVER_ERROR",
    "PROTOCOL_ERROR",
    "INTERNAL_ERROR",
    "INFERENCE_ERROR",
    "DEADLINE_EXCEEDED",
    "DISK_FULL",
]


class DiscussionError(Exception):
    """The message names the cause and the next step. `details` go to the caller as they are."""

    def __init__(self, code: Code, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def about(self, discussion_id: str | None) -> "DiscussionError":
        """A copy, since one lost child fails several callers with the same error."""
        copy = Exception.__new__(type(self), self.message)
        vars(copy).update(vars(self))
        if discussion_id:
            copy.details = self.details | {"discussionId": discussion_id}
        return copy


def invalid(message: str) -> DiscussionError:
    return DiscussionError("INVALID_ARGUMENT", message)


def reportable(error: Exception) -> DiscussionError:
    """Any failure as one that a caller can be told about. Ours are logged, too."""
    if isinstance(error, DiscussionError):
        return error
    if isinstance(error, OSError):  # A full disk, or no descriptor left.
        advice = " Raise the limit with `ulimit -n`." if error.errno == errno.EMFILE else ""
        message = f"The system refused: {one_line(str(error), 400)}.{advice}"
        return DiscussionError("INTERNAL_ERROR", message)
    logging.getLogger(__name__).error("A fault in this server", exc_info=error)
    message = f"A fault in this server: {one_line(repr(error), 300)}. Its stderr has more."
    return DiscussionError("INTERNAL_ERROR", message)
