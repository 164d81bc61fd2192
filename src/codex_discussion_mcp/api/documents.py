"""The long texts of a turn that are no message of its transcript. A cursor can point into each."""

from collections.abc import Iterator

from codex_discussion_mcp.api.reviews import review_result
from codex_discussion_mcp.codex.items import Item
from codex_discussion_mcp.review.round import round_of
from codex_discussion_mcp.scratch.turn import PATCH
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.turn.transcript import Message
from codex_discussion_mcp.wire import encode


def patch_document(turn: Turn) -> Message | None:
    return _document(turn, "patch", turn.facts.get(PATCH))


def review_document(turn: Turn) -> Message | None:
    """The whole of `review`, as JSON."""
    found = round_of(turn)
    return (
        _document(turn, "review", encode(review_result(found).as_json()).decode())
        if found
        else None
    )


def documents(turn: Turn) -> Iterator[Message]:
    if answer := turn.transcript.answer:
        yield answer
    for document in (patch_document, review_document):
        if found := document(turn):
            yield found


def _document(turn: Turn, name: str, text: str | None) -> Message | None:
    return Message(Item(f"{turn.id}:{name}", "answer", text), complete=True) if text else None
