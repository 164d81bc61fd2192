"""The parts of a turn, live or stored. Kinds that are not named here are ignored."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from codex_discussion_mcp.wire import Json, one_line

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
            return Item(item["id"], kind, text, warning=_MODERATED if moderated else None)
        case {"type": "commandExecution", "command": str(command)}:
            return _command(item, command)
        case {"type": "dynamicToolCall", "tool": str(tool), "arguments": dict(arguments)}:
            path = str(arguments.get("path") or ".")
            read = (path,) if tool == "read_file" and item.get("success") else ()
            subject = arguments.get("command") or arguments.get("path")
            line = f"Used {tool}: {subject}" if subject else f"Used {tool}"
            return replace(note(item["id"], line), files_read=read)
        case {"type": "fileChange", "changes": list(changes)}:
            return note(item["id"], f"Edited: {', '.join(change['path'] for change in changes)}")
        case {"type": "contextCompaction"}:
            return Item(item["id"], "note", "Summarised the context", warning=_COMPACTED)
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
    text = one_line(f"Ran: {line}", PROGRESS_BYTES)
    return Item(item["id"], "command", text, _files_read(item), warning, command)


def _files_read(command: Json) -> tuple[str, ...]:
    """Codex names them before the command runs, so those of a failed one prove nothing."""
    actions = command.get("commandActions", []) if command.get("exitCode") == 0 else []
    return tuple(action["path"] for action in actions if action["type"] == "read")
