"""Turns Codex's error messages into our error codes, with advice for the user.

Codex gives all its errors the same JSON-RPC code, so they can be told apart only by their text.
"""

import json
import os
import re
from contextlib import suppress

from codex_discussion_mcp.codex.commands import login_command
from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.codex.launch import api_key
from codex_discussion_mcp.codex.values import CodexTurn, TurnError
from codex_discussion_mcp.util.errors import Code, DiscussionError
from codex_discussion_mcp.util.system import system
from codex_discussion_mcp.util.wire import one_line


class TurnIsOverError(DiscussionError):
    """A message was meant for a running turn, but the turn had already ended."""


class ImageRefusedError(DiscussionError):
    """The provider refused an image. Codex keeps it in the history, so later turns fail too."""


class StoreContendedError(DiscussionError):
    """Codex exited while it set up its SQLite database, and the start can be retried.

    Codex processes that start together on a new home folder race to create that database.
    """


# Warnings that we hide. Codex prints them on healthy machines, or about settings we do not need.
_HARMLESS = (
    "could not find bubblewrap on PATH",
    "could not create PATH aliases",
    "`approval_policy` is disallowed",
    "`approvals_reviewer` is disallowed",
)
NOTHING_RAN_AGAIN = "Nothing was run again. Codex will restart with your next message."
# Matches a failure to reach OpenAI's backend, such as "error sending request" or "status 503".
_BACKEND_FAULT = re.compile(r"workspace routing|error sending request|(status|failed):? 5\d\d\b")
_OUT_OF_QUOTA = r"^usageLimit|^\w*SpendLimit"  # Matches an error's kind.
_TRY_LATER = "Check the network and any proxy, or try again in a few minutes."
_LOG_IN = "The provider refused the login or key. {log_in}"
_OTHER_ACCOUNT = (
    "This discussion began under another account or provider, and can only continue there. Log in "
    "as before, or read it (discussion_read, or `show`) and start a new one with a summary."
)
_OTHER_MODEL = "Choose another model from models_list, or from the command `models`."
_WITHOUT_THE_IMAGE = (
    "Reply without the image. The discussion then goes on as a copy, without the failed message."
)
_SET_THE_VARIABLE = (
    "Set that variable. Your coding agent might not pass it on to this server, so put it into "
    "{home}/.env, which Codex reads itself."
)
# The advice for a failed turn comes from the first pattern that matches. The patterns are searched
# in a text of the form "<kind> <HTTP status or None> <message>", such as "other 429 Slow down".
_TURN_ADVICE: list[tuple[str, str]] = [
    (r"^unauthorized|^\S+ 401\b", _LOG_IN),
    (r"invalid_encrypted_content|(?i:encrypted content)", _OTHER_ACCOUNT),
    # The next pattern matches "other 400 Invalid image_url", but not a name such as "image-model".
    (
        r"^\S+ (4(00|04|13|15|22)|None) .*(?i:\bimage(s|_url)?\b(?!-)|input_image)",
        _WITHOUT_THE_IMAGE,
    ),
    (r"^modelNotFound|model\b.*\b(not supported|does not exist|not found)", _OTHER_MODEL),
    (_OUT_OF_QUOTA, "Wait for the limit to reset, or raise it."),
    (r"^contextWindow|^sessionBudget", "Start a new discussion, or send less."),
    (r"^rateLimit|^\S+ 429\b", "Wait a minute, then try again."),
    (r"^\S+ 403\b", "The provider denies this account or network. Ask your administrator."),
    (r"^\S+ 402\b", "Add credit to your account with the provider."),
    (r"^\S+ 404\b", "Check the model's name, and the provider's base_url in Codex's config."),
    (r"Missing environment variable", _SET_THE_VARIABLE),
    (r"invalid_json_schema|Invalid schema", "Correct the answer's schema, and send it again."),
    (r"^(server|internalServer|httpConn|responseS|responseToo|flex|policyCap)", _TRY_LATER),
]

# For a refused request: the phrases that identify Codex's message, our error code, and our message.
_KNOWN_REFUSALS: list[tuple[tuple[str, ...], Code, str]] = [
    (
        ("thread not loaded", "invalid thread id", "no rollout found", "thread not found"),
        "DISCUSSION_NOT_FOUND",
        "Codex has no discussion with this id. Find the id with discussions_list or the "
        "command `show`, or start a new one.",
    ),
    (
        ("missing source rollout",),
        "APP_SERVER_ERROR",
        "Codex looks for this discussion's file at a path that no longer exists. If you moved "
        "Codex's folder (CODEX_HOME), make a symbolic link at its old path that points to {home}.",
    ),
    (
        ("unauthorized (401)",),
        "NOT_LOGGED_IN",
        "OpenAI's backend refused Codex's login, and refreshing it failed. Check the network and "
        "try again. {log_in}",
    ),
    (
        ("already has an active writer",),
        "DISCUSSION_BUSY",
        "Another process has this discussion open. You can read it now, and reply once that "
        "process exits or closes it (after 120 idle seconds by default).",
    ),
    (
        ("identifies an in-progress turn",),
        "DISCUSSION_BUSY",
        "Cannot fork at a turn that has not finished. Name an earlier one, or leave forkTurnId "
        "out. If the turn is still running, you can also wait for it.",
    ),
    (
        ("cannot steer a",),
        "DISCUSSION_BUSY",
        "Codex is summarising the discussion to make room, and cannot take a message now. Wait "
        "until it has finished, then reply.",
    ),
    (
        # Codex 0.166 and 0.167 say this of the trial command's provider (see `gate/check.py`).
        ("This chat uses codex-discussion-check",),
        "APP_SERVER_ERROR",
        "This version of Codex refuses the local stand-in for the model with which commands are "
        "first tried. Update Codex to 0.168 or later.",
    ),
]


def translate(method: str, message: str) -> DiscussionError:
    """Return our error for the message with which Codex has refused the request `method`."""
    for phrases, code, advice in _KNOWN_REFUSALS:
        if any(phrase in message for phrase in phrases):
            return DiscussionError(code, _filled_in(advice))
    if _BACKEND_FAULT.search(message) and method.startswith(("account/", "thread/", "model/")):
        cause = f"Codex could not reach OpenAI's backend: {one_line(message, 400)}"
        return DiscussionError("APP_SERVER_ERROR", f"{cause}. {_TRY_LATER}")
    if "no active turn" in message:
        return TurnIsOverError("APP_SERVER_ERROR", message)
    return DiscussionError(
        "APP_SERVER_ERROR",
        f"Codex refused {method}: {one_line(message, 800)} Correct that and try again; "
        "`codex-discussion-mcp doctor` checks the set-up.",
    )


def _filled_in(advice: str) -> str:
    """Fill in the placeholders `{log_in}` and `{home}`."""
    log_in = f"To log in again, run `{login_command()}`."
    if api_key():  # An API key is used in place of any login, so logging in would not help.
        log_in = "Correct CODEX_API_KEY, or unset it to use your login."
    return advice.format(log_in=log_in, home=codex_home())


def is_harmless(text: str) -> bool:
    """Return whether a warning from Codex is one that the user need not see."""
    return any(phrase in text for phrase in _HARMLESS)


def without_noise(stderr: str) -> str:
    """Return Codex's stderr without the lines that are harmless warnings."""
    return "".join(line for line in stderr.splitlines(keepends=True) if not is_harmless(line))


def failed_turn(error: TurnError | None) -> DiscussionError:
    """Return the error for a failed turn, with the provider's own message and our advice."""
    error = error or TurnError(message="Codex gave no reason.")
    cause = error.reason
    # The message may be the JSON body of the provider's response, with the real cause inside.
    with suppress(ValueError, KeyError, TypeError):
        body = json.loads(error.message)
        detail = body["detail"] if "detail" in body else body["error"]["message"]
        cause = str(detail)
    advice = _advice_for_a_turn(f"{error.kind} {error.http_status} {cause} {error.message[:2000]}")
    message = f"{one_line(cause, 500).rstrip('.')}. {_filled_in(advice)}"
    error_class = ImageRefusedError if advice is _WITHOUT_THE_IMAGE else DiscussionError
    return error_class("INFERENCE_ERROR", message, kind=error.kind)


def _advice_for_a_turn(description: str) -> str:
    for pattern, advice in _TURN_ADVICE:
        if re.search(pattern, description):
            return advice
    return "Try again."


def has_refused_image(turn: CodexTurn) -> bool:
    return turn.status == "failed" and isinstance(failed_turn(turn.error), ImageRefusedError)


def is_out_of_quota(error: DiscussionError | None) -> bool:
    if not error:
        return False
    kind = str(error.details.get("kind"))
    return bool(re.match(_OUT_OF_QUOTA, kind))


def failed_start(loss: DiscussionError) -> DiscussionError:
    """Return the error for a Codex that died as it started. `loss` quotes Codex's stderr."""
    error_class = StoreContendedError if "sqlite" in loss.message else DiscussionError
    cause = loss.message.removesuffix(NOTHING_RAN_AGAIN).rstrip()
    advice = _advice_for_a_start(cause)
    return error_class("APP_SERVER_ERROR", f"Codex did not start. {cause} {advice}")


def _advice_for_a_start(cause: str) -> str:
    home = codex_home()
    nearest_existing = next(folder for folder in (home, *home.parents) if os.path.exists(folder))
    if not os.access(nearest_existing, os.W_OK):
        return f"Codex's folder {str(home)!r} cannot be written. Fix that, or set CODEX_HOME."
    if "unexpected argument '-c'" in cause:
        login = login_command()
        return f"Unset CODEX_API_KEY, and give Codex the key with `{login} --with-api-key`."
    return "Correct what that message names, and try again."


def sandbox_unavailable(output: str) -> DiscussionError:
    """Return the error for a sandbox that printed `output` and did not start."""
    return DiscussionError(
        "SANDBOX_UNAVAILABLE",
        f"Codex's sandbox cannot start here ({one_line(output, 300)}). {system().sandbox_cure}",
    )
