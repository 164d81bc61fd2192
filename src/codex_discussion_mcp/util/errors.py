"""The errors that are reported to an MCP client or on the command line, and their codes."""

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
    """An error to report to the caller.

    The message names the cause and the next step. `details` are passed to the caller unchanged.
    """

    def __init__(self, code: Code, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def about(self, discussion_id: str | None) -> "DiscussionError":
        """Return a copy of this error, with the discussion's id, if any, added to its details.

        The original is not changed, because a dead Codex process gives one error to many callers.
        """
        # Skip `__init__`, because a subclass's may take other arguments.
        copy = Exception.__new__(type(self), self.message)
        vars(copy).update(vars(self))
        if discussion_id:
            copy.details = self.details | {"discussionId": discussion_id}
        return copy


def invalid(message: str) -> DiscussionError:
    return DiscussionError("INVALID_ARGUMENT", message)


def reportable(error: Exception) -> DiscussionError:
    """Convert any exception to a DiscussionError. Log those that point to a bug in this server."""
    if isinstance(error, DiscussionError):
        return error
    if isinstance(error, OSError):  # For example, the disk is full or no file descriptor is left.
        advice = " Raise the limit with `ulimit -n`." if error.errno == errno.EMFILE else ""
        message = f"The system refused: {one_line(str(error), 400)}.{advice}"
        return DiscussionError("INTERNAL_ERROR", message)
    logging.getLogger(__name__).error("A fault in this server", exc_info=error)
    message = f"A fault in this server: {one_line(repr(error), 300)}. Its stderr has more."
    return DiscussionError("INTERNAL_ERROR", message)
