"""Codex's error messages as our error codes. It gives them all one number, so we read the text."""

from codex_discussion_mcp.errors import Code, DiscussionError
from codex_discussion_mcp.wire import brief


class TurnIsOverError(DiscussionError):
    """A steer came too late."""


class StoreContendedError(DiscussionError):
    """Codexes that start together on a new home race to create its database. Try again."""


_KNOWN: list[tuple[tuple[str, ...], Code, str]] = [
    (
        ("thread not loaded", "invalid thread id", "no rollout found", "thread not found"),
        "DISCUSSION_NOT_FOUND",
        "Codex's store has no discussion with this id. Find it with discussions_list, or start "
        "a new one.",
    ),
    (
        ("already has an active writer",),
        "DISCUSSION_BUSY",
        "Another process holds this discussion. You can read it now, and reply once that process "
        "exits or lets it go (after 120 idle seconds by default).",
    ),
    (
        ("identifies an in-progress turn",),
        "DISCUSSION_BUSY",
        "That turn has no recorded end. Wait for it, name an earlier one, or leave forkTurnId out.",
    ),
    (
        ("cannot steer a",),
        "DISCUSSION_BUSY",
        "Codex cannot steer a review or a compaction. Wait for the turn's end, then reply.",
    ),
]


def translate(method: str, message: str) -> DiscussionError:
    for phrases, code, advice in _KNOWN:
        if any(phrase in message for phrase in phrases):
            return DiscussionError(code, advice)
    if "no active turn" in message:
        return TurnIsOverError("APP_SERVER_ERROR", message)
    if "bwrap:" in message:
        return sandbox_unavailable(message[message.index("bwrap:") :])
    return DiscussionError(
        "APP_SERVER_ERROR",
        f"Codex refused {method}: {brief(message, 800)} Correct that and try again; "
        "`codex-discussion-mcp doctor` checks the set-up.",
    )


def failed_start(loss: DiscussionError) -> DiscussionError:
    """`loss` quotes Codex's stderr."""
    kind = StoreContendedError if "sqlite" in loss.message else DiscussionError
    advice = "`codex-discussion-mcp doctor` checks the set-up."
    return kind("APP_SERVER_ERROR", f"Codex did not start. {loss} {advice}")


def sandbox_unavailable(output: str) -> DiscussionError:
    return DiscussionError(
        "SANDBOX_UNAVAILABLE",
        f"Codex's sandbox cannot start here ({brief(output, 300)}). On Linux it needs "
        "unprivileged user namespaces: run a container with `--security-opt seccomp=unconfined "
        "--security-opt apparmor=unconfined`, or on Ubuntu run "
        "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Or start a discussion "
        "with `explore: false`, which needs no sandbox, and put the code in the message.",
    )
