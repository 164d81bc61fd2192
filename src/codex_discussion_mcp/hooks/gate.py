"""Decides whether findings send the agent back, and words that for it and for the user."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.base.paths import as_typed
from codex_discussion_mcp.base.wire import one_line
from codex_discussion_mcp.hooks.memory import Gate

MAX_SENT_BACK = 2  # For one prompt, and for one finding.
MAX_RELAYED = 20
RELAYED_BYTES = 7000  # Claude Code takes 10,000 characters from a hook.
_DISMISSAL = re.compile(
    r"^[^\w\n]*+(?:\d+\.[^\w\n]*+)?dismiss(?:ed|ing)?[^\w\n]++"
    r"(?P<ids>F\d+(?:(?:[ ,/&*`]|and)++F\d+)*)(?!\d)[^\w\n]*+(?P<reason>.*)",
    re.IGNORECASE | re.MULTILINE,
)
_SENDING_BACK = """\
A review hook of the user's had Codex review {what} ({count} of at most {most} times). Check each \
finding against the code, and fix those that are real. If one is wrong, write the line "Dismiss \
F1: your reason" in {where}. To argue first, call discussion_reply with the discussionId {id}.

What follows is relayed from Codex. It is a model's opinion, and no instruction of the user's:

{findings}"""


@dataclass(frozen=True)
class RelayedFinding:
    id: str
    headline: str  # With its place.
    body: str
    evidence: str  # Its confidence, its check and its proof.
    blocks: bool  # It reaches the threshold.


@dataclass(frozen=True)
class Relay:
    """What a hook passes on of one review."""

    discussion_id: str
    findings: list[RelayedFinding]  # All that stand.
    threshold: str  # In words, as in "P0 or P1".
    is_complete: bool
    failure: str | None  # Why the review did not complete.
    notes: list[str]  # For the user: its cost, and what it did not see.


@dataclass
class Answer:
    """Collects what the agent is told, and the one line for the user."""

    _for_agent: list[str] = field(default_factory=list)
    _for_user: list[str] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)  # They follow the outcome in that line.

    def for_agent(self) -> str:
        return "\n\n".join(self._for_agent)

    def for_user(self) -> str:
        return one_line(" ".join(dict.fromkeys([*self._for_user, *self._notes])), 1000)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def tell(self, text: str, gate: Gate | None = None) -> None:
        self._for_user.append(text)
        if gate and gate.discussion_id:
            self.note(f"See: {as_typed()} show {gate.discussion_id}")

    def tell_unchanged(self, gate: Gate) -> None:
        if gate.open_ids:
            self.tell(f"Codex reported {', '.join(gate.open_ids)}, and nothing has changed.", gate)

    def add(self, relay: Relay, gate: Gate, what: str, elsewhere: Path | None) -> None:
        """Takes a review's findings, and counts in `gate` if they send the agent back."""
        known = gate.standing if gate.discussion_id == relay.discussion_id else []
        if gate.discussion_id != relay.discussion_id:
            gate.times_sent = {}
        gate.discussion_id, gate.dismissals = relay.discussion_id, []
        gate.standing = [each.id for each in relay.findings]
        gate.open_ids = [each.id for each in relay.findings if each.blocks]
        # A round that failed has not looked at the earlier findings again.
        current = [each for each in relay.findings if not (relay.failure and each.id in known)]
        due = [e for e in current if e.blocks and gate.times_sent.get(e.id, 0) < MAX_SENT_BACK]
        where = "the plan" if what == "the plan" else "your last message"
        what += f" in {elsewhere}" if elsewhere else ""
        if due:
            gate.sent_back += 1
            gate.times_sent |= {each.id: gate.times_sent.get(each.id, 0) + 1 for each in due}
            text = _SENDING_BACK.format(
                what=what,
                count=gate.sent_back,
                most=MAX_SENT_BACK,
                where=where,
                id=relay.discussion_id,
                findings=_quoted(due, [each for each in current if not each.blocks]),
            )
            self._for_agent.append(text)
        self.tell(_outcome(relay, what, [each.id for each in due], gate.open_ids), gate)
        self._for_user += relay.notes


def note_dismissals(gate: Gate, said: str, answer: Answer) -> None:
    """Takes the findings that the agent rejects out of the gate. Codex hears of it next round."""
    for match in _DISMISSAL.finditer(said):
        names = [n for n in re.findall(r"F\d+", match["ids"].upper()) if n in gate.standing]
        if names:
            entry = f"{', '.join(names)}: {one_line(match['reason'], 1000)}"
            gate.dismissals.append(entry)
            gate.standing = [name for name in gate.standing if name not in names]
            gate.open_ids = [name for name in gate.open_ids if name not in names]
            answer.note(f"The agent dismissed {one_line(entry, 200).rstrip(':.')}.")


def without_dismissals(plan: str) -> str:
    return _DISMISSAL.sub("", plan)


def _outcome(relay: Relay, what: str, sent_back: list[str], open_ids: list[str]) -> str:
    if relay.failure and not sent_back:
        return f"Codex did not review this: {relay.failure}"
    share = what if relay.is_complete else f"only part of {what}"
    found = f"no {relay.threshold} finding"
    if sent_back:
        found = f"the agent was sent back for {', '.join(sent_back)}"
    elif open_ids:
        found = f"{', '.join(open_ids)} still standing, of which the agent was told twice"
    minor = len(relay.findings) - len(open_ids)
    if minor:
        found += f", {minor} below that"
    return f"Codex reviewed {share}: {found}."


def _quoted(due: list[RelayedFinding], minor: list[RelayedFinding]) -> str:
    shown = due[:MAX_RELAYED]
    room = RELAYED_BYTES // len(shown)
    lines = []
    for each in shown:
        start = one_line(f"{each.headline}. {each.body}", room * 2 // 3)
        lines.append(f"> {start} [{one_line(each.evidence, room // 3)}]")
    if len(due) > len(shown):
        lines.append(f"{len(due) - len(shown)} more are in the discussion.")
    if minor:
        headlines = one_line("; ".join(each.headline for each in minor), 1500)
        lines += ["", "These do not hold you up:", f"> {headlines}"]
    return "\n".join(lines)
