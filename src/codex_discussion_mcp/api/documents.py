"""The long texts of a turn that are no message of its transcript. A cursor can point into each."""

from collections.abc import Iterator

from codex_discussion_mcp.codex.items import Item
from codex_discussion_mcp.scratch.turn import PATCH
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.turn.transcript import Message


def patch_document(turn: Turn) -> Message | None:
    return _document(turn, "patch", turn.facts.get(PATCH))


def documents(turn: Turn) -> Iterator[Message]:
    if answer := turn.transcript.answer:
        yield answer
    if patch := patch_document(turn):
        yield patch


def _document(turn: Turn, name: str, text: str | None) -> Message | None:
    return Message(Item(f"{turn.id}:{name}", "answer", text), complete=True) if text else None
