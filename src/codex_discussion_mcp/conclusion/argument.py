"""A discussion as the judge gets it: one JSON object a line, from A (the caller) or B (Codex).

A message is a JSON string, so nothing in it can pose as a line of the other side's.
"""

import bisect
import json
from collections.abc import Iterable, Iterator

from codex_discussion_mcp.discussion.position import callers_words
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.review.round import Round, round_of
from codex_discussion_mcp.scratch.turn import PATCH
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.wire import Json

MAX_CHARACTERS = 600_000
MIN_TEXT_CHARACTERS = 1000


def argument_in(turns: Iterable[Turn]) -> tuple[str, str | None]:
    """The lines, and a warning if texts had to be cut."""
    entries = [entry for turn in turns for entry in _entries(turn)]
    if not any(entry["from"] == "B" and "said" in entry for entry in entries):
        raise invalid("Codex has said nothing in this discussion, so there is nothing to judge.")
    if len(whole := _lines(entries, MAX_CHARACTERS)) <= MAX_CHARACTERS:
        return whole, None
    limits = range(MIN_TEXT_CHARACTERS, MAX_CHARACTERS, MIN_TEXT_CHARACTERS)
    too_long = bisect.bisect(limits, False, key=lambda n: len(_lines(entries, n)) > MAX_CHARACTERS)
    if not too_long:
        raise invalid("This discussion is too long to judge. Conclude a fork of its first turns.")
    limit = limits[too_long - 1]
    warning = f"The discussion is long, so the judge got only {limit:,} characters of each text."
    return _lines(entries, limit), warning


def _entries(turn: Turn) -> Iterator[Json]:
    review, transcript = round_of(turn), turn.transcript
    if review and (rejected := {n: f.reason for n, f in review.ledger.dismissed.items()}):
        yield {"from": "A", "rejectedFindings": rejected}
    for message in transcript.messages:
        if command := message.command:
            yield {"from": "B", "ran": command.line, "exitCode": command.exit_code}
        elif message.role == "progress":
            yield {"from": "B", "did": message.text}
        elif message.role == "user":
            yield {"from": "A", "said": callers_words(message.text)}
            files = (part for part in message.attached if part.startswith("<file "))
            yield from ({"from": "A", "attached": text} for text in files)
        else:
            yield {"from": "B", "said": message.text}
    if patch := turn.facts.get(PATCH):
        yield {"from": "B", "triedPatch": patch}
    if review:
        yield from _measurements(review)
    if turn.status != "completed":
        yield {"from": "B", "wasCutShort": True}


def _measurements(review: Round) -> Iterator[Json]:
    if withdrawn := review.result.withdrawn:
        yield {"from": "B", "withdrawnFindings": withdrawn}
    for name, finding in review.result.standing.items():
        if finding.proof and finding.replay:
            replay = finding.replay.model_dump(include={"status", "reason", "output"})
            yield {"from": "B", "proofOf": name, **finding.proof.model_dump(), **replay}


def _lines(entries: list[Json], limit: int) -> str:
    def cut(value: object) -> object:
        if isinstance(value, str) and len(value) > limit:
            return f"{value[: limit // 2]} [cut] {value[-limit // 2 :]}"
        return value

    lines = (
        json.dumps({k: cut(v) for k, v in entry.items()}, ensure_ascii=False) for entry in entries
    )
    # JSON leaves these as they are, and a reader may take them for line ends.
    return "\n".join(lines).translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
