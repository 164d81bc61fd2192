"""The parts of a turn, live or stored. Kinds that are not named here are ignored."""

from dataclasses import dataclass
from typing import Literal

from codex_discussion_mcp.wire import Json, brief

ItemKind = Literal[
    "user",
    "answer",
    "remark",  # Said on the way to the answer.
    "unlabelled",  # An answer or a remark: some models do not say which.
    "question",
    "command",
    "note",  # A search, a plan or a look at an image.
]
PROGRESS_BYTES = 200
_PHASES: dict[str | None, ItemKind] = {"final_answer": "answer", "commentary": "remark"}


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    kind: ItemKind
    text: str
    files_read: tuple[str, ...] = ()


def parse_item(item: Json) -> Item | None:
    match item:
        case {"type": "userMessage", "content": list(parts)}:
            return Item(item["id"], "user", "\n".join(p["text"] for p in parts if "text" in p))
        case {"type": "agentMessage", "text": str(text), "delivery": "async"}:
            return Item(item["id"], "question", text)
        case {"type": "agentMessage", "text": str(text)}:
            return Item(item["id"], _PHASES.get(item.get("phase"), "unlabelled"), text)
        case {"type": "commandExecution", "command": str(command)}:
            line = brief(f"Ran: {command}", PROGRESS_BYTES)
            return Item(item["id"], "command", line, _files_read(item))
        case {"type": "webSearch", "query": str(query)} if query:
            return note(item["id"], f"Searched the web: {query}")
        case {"type": "imageView", "path": str(path)}:
            return note(item["id"], f"Viewed: {path}")
        case {"type": "plan", "text": str(text)} if text:
            return note(item["id"], f"Plan: {text}")
    return None


def note(item_id: str, text: str) -> Item:
    return Item(item_id, "note", brief(text, PROGRESS_BYTES))


def _files_read(command: Json) -> tuple[str, ...]:
    """Codex names them before the command runs, so those of a failed one prove nothing."""
    actions = command.get("commandActions", []) if command.get("exitCode") == 0 else []
    return tuple(action["path"] for action in actions if action["type"] == "read")
