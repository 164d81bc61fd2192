"""The failures that a caller can be told about."""

from typing import Literal

Code = Literal[
    "INVALID_ARGUMENT",
    "INVALID_MODEL",
    "INVALID_EFFORT",
    "EFFORT_REQUIRED",
    "INVALID_CURSOR",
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
]


class DiscussionError(Exception):
    """The message names the cause and the next step. `details` go to the caller as they are."""

    def __init__(self, code: Code, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def about(self, discussion_id: str) -> "DiscussionError":
        """A copy, since one lost child fails several callers with the same error."""
        details = self.details | {"discussionId": discussion_id}
        return DiscussionError(self.code, self.message, **details)

    def as_json(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, **self.details}
