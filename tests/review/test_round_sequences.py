"""Generated sequences of rounds, against a small model of the two rules.

1. There is no pass without a whole review.
2. A finding leaves only as resolved, withdrawn or dismissed, or the round says that it was lost.
"""

import os
import random
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from codex_discussion_mcp.codex.events import Item
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.turn.endings import finish_after_crash
from codex_discussion_mcp.discussion.turn.selection import Selection
from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.review.earlier import EarlierRounds, with_input
from codex_discussion_mcp.review.endings import finish_round
from codex_discussion_mcp.review.history import ReviewHistory
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.report import parse_report
from codex_discussion_mcp.review.round import Reviewer, Round
from codex_discussion_mcp.review.rows import attach_round, outcome_of
from codex_discussion_mcp.review.target import Options, ReviewRequest, Target
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.values import dump_json, parse_json
from reviews import finding, report

FILES = ["a.py", "b.py"]


def new_turn(stored_review=None):
    turn = Turn(Thread(id="t", cwd=Path("/project")), "1", Selection("m", None))
    if stored_review:
        attach_round(turn, parse_json(Round, stored_review))
    return turn


@dataclass
class World:
    chance: random.Random
    defects: dict = field(default_factory=dict)  # The line and file of each, by title.
    version: int = 0
    edited_at: dict = field(default_factory=lambda: dict.fromkeys(FILES, 0))
    turns: list = field(default_factory=list)  # As a further process reads them.
    shown: dict = field(default_factory=dict)  # What the caller last saw standing: title by id.
    titles: dict = field(default_factory=dict)  # Of every id that the caller ever saw.
    seen_at: dict = field(default_factory=dict)  # The version at which each was last reported.

    def edit(self):
        self.version += 1
        if self.defects and self.chance.random() < 0.5:
            _, path = self.defects.pop(self.chance.choice(sorted(self.defects)))
        else:
            path = self.chance.choice(FILES)
            self.defects[f"Defect {self.version}"] = self.version * 50, path
        self.edited_at[path] = self.version

    async def prepare(self, dismiss):
        async def earlier_turns():
            for turn in reversed(self.turns):
                yield turn

        earlier = await EarlierRounds.read(
            SimpleNamespace(earlier_turns=earlier_turns, services=AsyncMock())
        )
        request = ReviewRequest(Target(), Options(), dismiss)
        digest = str(self.version)
        since = [] if earlier.baseline_state == digest else None
        review_input = SimpleNamespace(
            old_side=None, since=since, digest=digest, diffs=FILES, unseen=[], shows=bool
        )
        review_input.source, review_input.version_of = None, lambda path: str(self.edited_at[path])
        review = earlier.next_round(request, is_new_thread=not self.turns)
        review = with_input(review, review_input, earlier.baseline_state)
        parts = self.chance.choice([[FILES], [FILES[:1], FILES[1:]]])
        standing = review.ledger.standing
        reviewers = [
            Reviewer(part=number, rechecks=[n for n in standing if standing[n].path in files])
            for _ in range(self.chance.choice([1, 1, 2]))
            for number, files in enumerate(parts)
        ]
        return replace(review, parts=parts, reviewers=reviewers)

    def answer(self, review, reviewer):
        """An honest reviewer, which sometimes overlooks a defect or takes one back."""
        found = [
            finding(title, line, path=path)
            for title, (line, path) in self.defects.items()
            if path in review.parts[reviewer.part] and self.chance.random() < 0.8
        ]
        withdrawn = [name for name in reviewer.rechecks if self.chance.random() < 0.1]
        return report(*found, withdrawn=withdrawn), withdrawn

    async def round(self):
        chance = self.chance
        known = outcome_of(self.turns[-1]).ledger.standing if self.turns else {}
        dismiss = [name for name in known if chance.random() < 0.1]
        review = await self.prepare(dismiss)
        fate = chance.choice(["ends"] * 5 + ["cancelled", "killed", "disk full"])
        count = len(review.reviewers)
        stops_after = count if fate == "ends" else chance.randint(0, count)
        recorded, live, is_complete, withdrawn = dump_json(review), new_turn(), fate != "killed", []
        for step, number in enumerate(chance.sample(range(count), count)):
            if step == stops_after and fate != "disk full":
                is_complete = False
                break
            text, taken_back = self.answer(review, review.reviewers[number])
            withdrawn += taken_back
            trouble = chance.choice([None] * 8 + ["failed", "compacted"])
            is_complete &= not trouble
            if number == 0 and trouble != "failed":
                live.transcript.add(Item("m", "answer", text), finished=True)
                live.codex_end = End("completed")
            parsed = None if trouble == "failed" else parse_report(text)
            if parsed:
                located = [
                    replace(f, file_version=str(self.edited_at[f.path])) for f in parsed.findings
                ]
                parsed = replace(parsed, findings=located)
            review = review.with_report(number, parsed, was_compacted=trouble == "compacted")
            if step < stops_after:
                recorded = dump_json(review)
        self.seen_at |= {review.ledger.standing[n].title: self.version for n in review.reported}

        stored = new_turn(recorded)
        stored.codex_end = live.codex_end
        if live.transcript.answer:
            stored.transcript.add(Item("m", "answer", live.transcript.answer.text), finished=True)
        live.outcome = End("interrupted" if fate == "cancelled" else "completed")
        finish_round(review, live)
        if fate in ("killed", "disk full"):
            finish_after_crash(stored)
            ReviewHistory().finish_after_crash(stored)
        else:
            stored.details, stored.outcome = replace(live.details), live.outcome
        live.close()
        stored.close()
        self.turns.append(stored)
        seen = outcome_of(stored if fate == "killed" else live)
        self.check(seen, is_complete and fate != "cancelled", dismiss, withdrawn)
        if fate == "disk full":  # What left the ledger was never recorded, so it is back.
            self.shown |= {name: known[name].title for name in known if name not in dismiss}

    def check(self, outcome, is_complete, dismiss, withdrawn):
        ledger = outcome.ledger
        if outcome.verdict == "clean" or outcome.is_complete:
            assert is_complete, "a pass without a whole review"
        for name, title in self.shown.items():
            if name in ledger.standing or outcome.round.follows_a_loss:
                continue
            assert name in ledger.ids, f"{name} ({title}) vanished"
            if name in ledger.dismissed:
                assert name in dismiss
            elif name in ledger.withdrawn:
                assert name in withdrawn
                assert is_complete
            else:
                assert self.seen_at[title] != self.version, f"{name} resolved with no edit"
                assert is_complete, f"{name} resolved by a partial round"
        if outcome.round.follows_a_loss:
            assert not outcome.is_complete
        self.shown = {name: each.title for name, each in ledger.standing.items()}
        if not outcome.round.may_have_lost_findings:
            for name, title in self.shown.items():
                assert self.titles.setdefault(name, title) == title, f"{name} was used twice"


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(int(os.environ.get("SEQUENCES", 2))))
async def test_no_pass_and_no_loss_by_accident(batch):
    verdicts = set()
    for seed in range(batch * 50, batch * 50 + 50):
        world = World(random.Random(seed))
        for _ in range(8):
            for _ in range(world.chance.choice([0, 1, 1, 2])):
                world.edit()
            await world.round()
            verdicts.add(outcome_of(world.turns[-1]).verdict)
    assert verdicts == {"clean", "findings", "notReviewed"}


def test_a_round_that_names_a_proof_which_the_store_lacks_has_no_further_round():
    turn = new_turn(dump_json(Round(target=Target(), options=Options(prove=True), ledger=Ledger())))
    turn.transcript.add(Item("m", "answer", report(finding(proof="proof-1"))), finished=True)
    turn.codex_end = End("completed")
    ReviewHistory().finish_after_crash(turn)
    with pytest.raises(DiscussionError, match="lost the last round"):
        EarlierRounds(outcome_of(turn)).next_round(
            ReviewRequest(Target(), Options()), is_new_thread=False
        )
