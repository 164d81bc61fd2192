"""The parts of a turn, live or stored. Kinds that are not named here are ignored."""

from dataclasses import dataclass
from typing import Literal

from codex_discussion_mcp.wire import Json, brief

ItemKind = Literal[
    "user",
    "answer",
    "partial",  # A part of the answer, with more to come.
    "remark",  # Said on the way to the answer.
    "unlabelled",  # An answer or a remark: some models do not say which.
    "question",
    "command",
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


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    kind: ItemKind
    text: str
    files_read: tuple[str, ...] = ()
    warning: str | None = None


def parse_item(item: Json) -> Item | None:
    match item:
        case {"type": "userMessage", "content": list(parts)}:
            return Item(item["id"], "user", "\n".join(p["text"] for p in parts if "text" in p))
        case {"type": "agentMessage", "text": str(text), "delivery": "async"}:
            return Item(item["id"], "question" if item.get("questions") else "remark", text)
        case {"type": "agentMessage", "text": str(text)}:
            kind = _PHASES.get(item.get("phase"), "unlabelled")
            moderated = (item.get("moderation") or {}).get("moderated")
            return Item(item["id"], kind, text, warning=_MODERATED if moderated else None)
        case {"type": "commandExecution", "command": str(command)}:
            line = brief(f"Ran: {command}", PROGRESS_BYTES)
            declined = item.get("status") == "declined"
            warning = f"This needed approval, and did not run: {command}" if declined else None
            return Item(item["id"], "command", line, _files_read(item), warning)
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
    return Item(item_id, "note", brief(text, PROGRESS_BYTES))


def _files_read(command: Json) -> tuple[str, ...]:
    """Codex names them before the command runs, so those of a failed one prove nothing."""
    actions = command.get("commandActions", []) if command.get("exitCode") == 0 else []
    return tuple(action["path"] for action in actions if action["type"] == "read")
