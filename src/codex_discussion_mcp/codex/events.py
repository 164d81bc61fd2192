"""Parses what Codex reports about a turn.

An item is one entry of a turn, such as a message or a command. An event is something that happens
while the turn runs. Items and events of kinds that are not named here are ignored.
"""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from codex_discussion_mcp.codex.refusals import is_harmless
from codex_discussion_mcp.codex.values import CodexTurn, RateLimits, TokenUsage, TurnError
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.values import parse
from codex_discussion_mcp.util.wire import MALFORMED, Json, one_line, with_plain_citations

ItemKind = Literal[
    "user",
    "answer",
    "partial",  # A part of the answer, with more to come.
    "remark",  # A comment that the model makes while it works.
    "unlabelled",  # An answer or a remark: some models do not say which.
    "question",
    "command",
    "mode",  # Marks a turn that ran in Codex's own review mode. The item has no text.
    "note",  # Any other activity, such as a web search, a plan or a call of one of our tools.
]
MAX_UNQUOTED_CHARACTERS = 10_000  # `shlex` gets only this much of a command, as it is slow on more.
PROGRESS_BYTES = 200  # The longest line that describes a command or a note.
_PHASES: dict[str | None, ItemKind] = {
    "final_answer": "answer",
    "partial_answer": "partial",
    "commentary": "remark",
}
_COMPACTED = "Codex summarised the earlier context to make room, and may have lost details."
_MODERATED = "The provider moderated a message, so part of it may be missing."


# Matches the tag with which each part that we attach to a message begins, such as `<file path=`.
ATTACHED = re.compile(r"<[a-z]+[ >]")
# Matches a run of characters between shell punctuation: `cat "a.py"|wc` has cat, a.py and wc.
_WORD = re.compile(r"""[^\s'"`\\;|&<>()=:,]+""")
# Matches the home folder at the start of `~/a`, `$HOME/a` or `${HOME}/a`.
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/)")


@dataclass(frozen=True, slots=True)
class Command:
    """A shell command that the model has run."""

    line: str
    exit_code: int | None
    paths: tuple[str, ...]  # Each word of the command, taken as a path. Many name no file.


@dataclass(frozen=True, slots=True)
class Item:
    """One entry of a turn: a message, a command, or a note about something else that Codex did."""

    id: str
    kind: ItemKind
    text: str
    files_read: tuple[str, ...] = ()
    warning: str | None = None
    command: Command | None = None
    attached: tuple[str, ...] = ()  # The parts that we attached to a user's message, such as files.
    is_compaction: bool = False  # Codex summarised the earlier context to make room.


def parse_item(item: Json) -> Item | None:
    """Convert an item from Codex's JSON. Return None for a kind that we ignore."""
    match item:
        case {"type": "userMessage", "content": list(parts)}:
            texts = [part["text"] for part in parts if "text" in part]
            return _user_message(item, texts)
        case {"type": "enteredReviewMode"}:
            return Item(item["id"], "mode", "")
        case {"type": "agentMessage", "text": str(text), "delivery": "async"}:
            # The turn goes on after such a message, so it is never the answer, whatever its phase.
            kind: ItemKind = "question" if item.get("questions") else "remark"
            return Item(item["id"], kind, text)
        case {"type": "agentMessage", "text": str(text)}:
            kind = _PHASES.get(item.get("phase"), "unlabelled")
            moderation = item.get("moderation") or {}
            warning = _MODERATED if moderation.get("moderated") else None
            return Item(item["id"], kind, with_plain_citations(text), warning=warning)
        case {"type": "commandExecution", "command": str(command)}:
            return _command(item, command)
        case {"type": "dynamicToolCall", "tool": str(tool), "arguments": dict(arguments)}:
            path = str(arguments.get("path") or ".")
            files_read = (path,) if tool == "read_file" and item.get("success") else ()
            target = arguments.get("command") or arguments.get("path")
            line = f"Used {tool}: {target}" if target else f"Used {tool}"
            return replace(note(item["id"], line), files_read=files_read)
        case {"type": "fileChange", "changes": list(changes)}:
            paths = ", ".join(change["path"] for change in changes)
            return note(item["id"], f"Edited: {paths}")
        case {"type": "contextCompaction"}:
            text = "Summarised the context"
            return Item(item["id"], "note", text, warning=_COMPACTED, is_compaction=True)
        case {"type": "webSearch", "query": str(query)} if query:
            return note(item["id"], f"Searched the web: {query}")
        case {"type": "imageView", "path": str(path)}:
            return note(item["id"], f"Viewed: {path}")
        case {"type": "plan", "text": str(text)} if text:
            return note(item["id"], f"Plan: {text}")
    return None


def note(item_id: str, text: str) -> Item:
    """Return an item of the kind "note", with `text` cut to one short line."""
    return Item(item_id, "note", one_line(text, PROGRESS_BYTES))


def _user_message(item: Json, texts: list[str]) -> Item:
    """Return the item for a user's message, with only the names of attached files in its text."""
    attached = tuple(text for text in texts[1:] if ATTACHED.match(text))
    lines = texts[: len(texts) - len(attached)]  # The attached parts come last.
    for part in attached:
        if part.startswith("<file "):
            opening_tag = part.partition("\n")[0]  # For example, <file path="a.py">.
            quoted_name = opening_tag[len("<file path=") : -1]
            lines.append(f"[Attached: {quoted_name}]")
    return Item(item["id"], "user", "\n".join(lines), attached=attached)


def _command(item: Json, line: str) -> Item:
    output = item.get("aggregatedOutput") or ""
    paths = _possible_paths(item, line)
    warning = None
    if item.get("status") == "declined":
        warning = f"A command did not run, as this server declines all approvals: {line}"
    elif output.startswith("bwrap: ") and item.get("exitCode"):
        warning = f"The sandbox could not start a command: {output[:300]}"
    command = Command(one_line(line, 300), item.get("exitCode"), paths)
    text = one_line(f"Ran: {_as_typed(line)}", PROGRESS_BYTES)
    return Item(item["id"], "command", text, _files_read(item), warning, command)


def _possible_paths(item: Json, line: str) -> tuple[str, ...]:
    """Return the paths that Codex found in a command, and each of the command's words as a path."""
    reported = [action.get("path") or "." for action in item.get("commandActions", [])]
    distinct_words = list(dict.fromkeys([*reported, *_WORD.findall(line)]))
    cwd = item.get("cwd") or ""
    paths = []
    for word in distinct_words[:100]:
        expanded = _HOME.sub(lambda _: str(Path.home()), word)
        paths.append(os.path.join(cwd, expanded))
    return tuple(paths)


def _as_typed(line: str) -> str:
    """Return the command as the model wrote it, without the `bash -c` that Codex wraps it in."""
    with suppress(ValueError):
        match shlex.split(line[:MAX_UNQUOTED_CHARACTERS]):
            case [_, "-c" | "-lc", typed]:
                return typed
    return line


def _files_read(command: Json) -> tuple[str, ...]:
    """Return the files that a command has read, if it succeeded.

    Codex names the files before the command runs, so a failed command may have read none of them.
    """
    if command.get("exitCode") != 0:
        return ()
    actions = command.get("commandActions", [])
    return tuple(action["path"] for action in actions if action["type"] == "read")


# The notifications that we ask Codex not to send. A command's output alone can be gigabytes.
UNWANTED = [
    "item/commandExecution/outputDelta",
    "item/fileChange/outputDelta",
    "item/fileChange/patchUpdated",
    "turn/diff/updated",
    "thread/status/changed",
]


@dataclass(frozen=True, slots=True)
class Began:
    """The turn has started, and can be interrupted from now on."""


@dataclass(frozen=True, slots=True)
class ItemSeen:
    """An item has started, or has finished."""

    item: Item
    finished: bool


@dataclass(frozen=True, slots=True)
class TextAdded:
    """The model has streamed more text of a message."""

    item_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Working:
    """The model is busy with something we never show: reasoning, or an unknown kind of item."""

    reasoning: bool


@dataclass(frozen=True, slots=True)
class ToolCalled:
    """The model calls one of our tools. The turn waits for the answer."""

    request_id: object
    name: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class Retrying:
    """A request to the model has failed, and Codex tries again. A half-streamed message is void."""

    reason: str


@dataclass(frozen=True, slots=True)
class Warned:
    text: str


@dataclass(frozen=True, slots=True)
class Failed:
    """Part of the turn has failed. Codex may still end the turn with the status `completed`."""

    reason: str


@dataclass(frozen=True, slots=True)
class Ended:
    """Codex has ended the turn, whether or not it succeeded."""

    codex_turn: CodexTurn


@dataclass(frozen=True, slots=True)
class Disconnected:
    """Codex's process is gone. This event comes from `supervisor/child.py`, not from Codex."""

    reason: DiscussionError


Event = (
    Began
    | ItemSeen
    | TextAdded
    | Working
    | TokenUsage
    | RateLimits
    | ToolCalled
    | Retrying
    | Warned
    | Failed
    | Ended
    | Disconnected
)


@dataclass(frozen=True, slots=True)
class Notice:
    """An event, with the thread and turn that it concerns. An id of None stands for any."""

    event: Event
    thread_id: str | None = None
    turn_id: str | None = None


def parse_notice(method: str, params: Json) -> Notice | None:
    """Convert a notification from Codex. Return None for one that we ignore.

    Raise one of the MALFORMED errors if an event that a turn depends on cannot be parsed. Any other
    malformed event is ignored.
    """
    event = _essential_event(method, params)
    if event is None:
        with suppress(*MALFORMED):
            event = _optional_event(method, params)
    if event is None:
        return None
    turn_id = params["turn"]["id"] if isinstance(event, Began | Ended) else params.get("turnId")
    return Notice(event, params.get("threadId"), turn_id)


def _essential_event(method: str, params: Json) -> Event | None:
    """Parse the events without which a turn would hang, or have the wrong text."""
    match method:
        case "item/agentMessage/delta":
            return TextAdded(params["itemId"], with_plain_citations(str(params["delta"])))
        case "item/started" | "item/completed":
            item = parse_item(params["item"])
            if item:
                return ItemSeen(item, finished=method == "item/completed")
            return Working(reasoning=params["item"].get("type") == "reasoning")
        case "item/tool/call":
            arguments = params["arguments"] if isinstance(params["arguments"], dict) else {}
            return ToolCalled(params["requestId"], params["tool"], arguments)
        case "turn/started":
            return Began()
        case "turn/completed":
            return Ended(parse(CodexTurn, params["turn"]))
        case "error" if params["willRetry"]:  # Without this event, half a message would be kept.
            return Retrying(parse(TurnError, params["error"]).reason)
    return None


def _optional_event(method: str, params: Json) -> Event | None:
    """Parse the events that a turn can do without, such as progress, usage and warnings."""
    match method:
        case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta":
            return Working(reasoning=True)
        case "turn/plan/updated":
            steps = "; ".join(step["step"] for step in params["plan"])
            return ItemSeen(note(f"plan-{hash(steps):x}", f"Plan: {steps}"), finished=True)
        case "thread/tokenUsage/updated":
            return parse(TokenUsage, params["tokenUsage"])
        case "account/rateLimits/updated":
            return parse(RateLimits, params["rateLimits"])
        case "warning" | "guardianWarning":
            return _warning(params["message"])
        case "configWarning":
            parts = (params["summary"], params.get("details"))
            return _warning(" ".join(part for part in parts if part))
        case "error":
            return Failed(parse(TurnError, params["error"]).reason)
        case "model/rerouted":
            return Warned(f"The provider used {params['toModel']}, not {params['fromModel']}.")
    return None


def _warning(text: str) -> Warned | None:
    return None if is_harmless(text) else Warned(text)
