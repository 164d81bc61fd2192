"""What Codex reports of a turn: its items, live or stored, and the events while it runs.

Kinds that are not named here are ignored.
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
    "remark",  # Said on the way to the answer.
    "unlabelled",  # An answer or a remark: some models do not say which.
    "question",
    "command",
    "mode",  # Marks a turn that Codex ran in a mode of its own. It has no text.
    "note",  # A search, a plan or a look at an image.
]
MAX_UNQUOTED_CHARACTERS = 10_000  # `shlex` is slow on more.
PROGRESS_BYTES = 200
_PHASES: dict[str | None, ItemKind] = {
    "final_answer": "answer",
    "partial_answer": "partial",
    "commentary": "remark",
}
_COMPACTED = "Codex summarised the earlier context to make room, and may have lost details."
_MODERATED = "The provider moderated a message, so part of it may be missing."


ATTACHED = re.compile(r"<[a-z]+[ >]")  # How each further part of our messages begins.
_WORD = re.compile(r"""[^\s'"`\\;|&<>()=:,]+""")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/)")


@dataclass(frozen=True, slots=True)
class Command:
    line: str
    exit_code: int | None
    paths: tuple[str, ...]  # Whatever in it may be a file's name.


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    kind: ItemKind
    text: str
    files_read: tuple[str, ...] = ()
    warning: str | None = None
    command: Command | None = None
    attached: tuple[str, ...] = ()
    is_compaction: bool = False


def parse_item(item: Json) -> Item | None:
    match item:
        case {"type": "userMessage", "content": list(parts)}:
            return _message(item, [part["text"] for part in parts if "text" in part])
        case {"type": "enteredReviewMode"}:
            return Item(item["id"], "mode", "")
        case {"type": "agentMessage", "text": str(text), "delivery": "async"}:
            return Item(item["id"], "question" if item.get("questions") else "remark", text)
        case {"type": "agentMessage", "text": str(text)}:
            kind = _PHASES.get(item.get("phase"), "unlabelled")
            moderated = (item.get("moderation") or {}).get("moderated")
            return Item(
                item["id"],
                kind,
                with_plain_citations(text),
                warning=_MODERATED if moderated else None,
            )
        case {"type": "commandExecution", "command": str(command)}:
            return _command(item, command)
        case {"type": "dynamicToolCall", "tool": str(tool), "arguments": dict(arguments)}:
            path = str(arguments.get("path") or ".")
            read = (path,) if tool == "read_file" and item.get("success") else ()
            target = arguments.get("command") or arguments.get("path")
            line = f"Used {tool}: {target}" if target else f"Used {tool}"
            return replace(note(item["id"], line), files_read=read)
        case {"type": "fileChange", "changes": list(changes)}:
            return note(item["id"], f"Edited: {', '.join(change['path'] for change in changes)}")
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
    return Item(item_id, "note", one_line(text, PROGRESS_BYTES))


def _message(item: Json, texts: list[str]) -> Item:
    attached = tuple(text for text in texts[1:] if ATTACHED.match(text))
    files = (
        part.partition("\n")[0][len("<file path=") : -1]
        for part in attached
        if part.startswith("<file ")
    )
    own = [*texts[: len(texts) - len(attached)], *(f"[Attached: {name}]" for name in files)]
    return Item(item["id"], "user", "\n".join(own), attached=attached)


def _command(item: Json, line: str) -> Item:
    output = item.get("aggregatedOutput") or ""
    actions = [action.get("path") or "." for action in item.get("commandActions", [])]
    words = dict.fromkeys([*actions, *_WORD.findall(line)])
    folder = item.get("cwd") or ""
    paths = (
        os.path.join(folder, _HOME.sub(lambda _: str(Path.home()), word))
        for word in list(words)[:100]
    )
    warning = None
    if item.get("status") == "declined":
        warning = f"This needed approval, and did not run: {line}"
    elif output.startswith("bwrap: ") and item.get("exitCode"):
        warning = f"The sandbox could not start a command: {output[:300]}"
    command = Command(one_line(line, 300), item.get("exitCode"), tuple(paths))
    text = one_line(f"Ran: {_as_typed(line)}", PROGRESS_BYTES)
    return Item(item["id"], "command", text, _files_read(item), warning, command)


def _as_typed(line: str) -> str:
    """The model's own command, without the shell that Codex puts around it."""
    with suppress(ValueError):
        match shlex.split(line[:MAX_UNQUOTED_CHARACTERS]):
            case [_, "-c" | "-lc", typed]:
                return typed
    return line


def _files_read(command: Json) -> tuple[str, ...]:
    """The files that a successful command has read.

    Codex names them before the command runs, so those of a failed one prove nothing.
    """
    actions = command.get("commandActions", []) if command.get("exitCode") == 0 else []
    return tuple(action["path"] for action in actions if action["type"] == "read")


# We ask Codex not to send these. A command may print gigabytes.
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
    item: Item
    finished: bool


@dataclass(frozen=True, slots=True)
class TextAdded:
    item_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Working:
    """A sign of life whose content we never show: reasoning, or an item of no known kind."""

    reasoning: bool


@dataclass(frozen=True, slots=True)
class ToolCalled:
    """The model calls one of our tools. The turn waits for the answer."""

    request_id: object
    name: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class Retrying:
    reason: str


@dataclass(frozen=True, slots=True)
class Warned:
    text: str


@dataclass(frozen=True, slots=True)
class Failed:
    """Part of the turn failed. Its end may still say `completed`."""

    reason: str


@dataclass(frozen=True, slots=True)
class Ended:
    codex_turn: CodexTurn


@dataclass(frozen=True, slots=True)
class Disconnected:
    """Codex's process is gone. The supervisor makes this event."""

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
    """An event and its address. No id means any thread, or any turn."""

    event: Event
    thread_id: str | None = None
    turn_id: str | None = None


def parse_notice(method: str, params: Json) -> Notice | None:
    """Raises for a malformed event that a turn cannot do without, and drops any other."""
    event = _essential(method, params)
    with suppress(*MALFORMED):
        event = event or _optional(method, params)
    if event is None:
        return None
    turn_id = params["turn"]["id"] if isinstance(event, Began | Ended) else params.get("turnId")
    return Notice(event, params.get("threadId"), turn_id)


def _essential(method: str, params: Json) -> Event | None:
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
        case "error" if params["willRetry"]:  # It withdraws a half message.
            return Retrying(parse(TurnError, params["error"]).reason)
    return None


def _optional(method: str, params: Json) -> Event | None:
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
            return _warning(" ".join(filter(None, [params["summary"], params.get("details")])))
        case "error":
            return Failed(parse(TurnError, params["error"]).reason)
        case "model/rerouted":
            return Warned(f"The provider used {params['toModel']}, not {params['fromModel']}.")
    return None


def _warning(text: str) -> Warned | None:
    return None if is_harmless(text) else Warned(text)
