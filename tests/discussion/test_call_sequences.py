"""Seeded sequences of start, reply, read, cancel, child death and restart, against the rules."""

import asyncio
import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from gate import Gate
from host import Host, answer, latest, refused, texts
from scratch import Scratch
from scripted_model import ScriptedModel

pytestmark = pytest.mark.slow

efforts = st.sampled_from([None, "medium", "high"])


@dataclass
class Expected:
    """One turn, as the rules say that it must read."""

    summary: dict
    question: str
    effort: str
    status: str = "inProgress"
    text: str = "half"
    gate: Gate = field(default_factory=Gate)


class Discussing(RuleBasedStateMachine):
    discussions = Bundle("discussions")

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.run = self.stack.enter_context(asyncio.Runner()).run
        self.model = self.stack.enter_context(ScriptedModel())
        folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        self.user = Scratch(Path(folder), self.model.url)
        self.host = self.run(Host.launch(self.user))
        self.turns = []

    def teardown(self):
        with self.stack:
            self.run(self.host.close())
            for turn in self.turns:
                turn.gate.set()

    def begin(self, send, effort, otherwise):
        turn = Expected({}, f"question {len(self.turns)}", effort or otherwise)
        self.model.script(turn.gate.say("half", " and the rest"))
        turn.summary = self.run(send(turn.question))
        turn.effort = turn.effort or turn.summary["effort"]
        self.run(self.host.read_until(turn.summary, answer))
        self.turns.append(turn)
        return turn

    def check(self, turn, page):
        assert page["turnId"] == turn.summary["turnId"]
        assert page["status"] == turn.status
        assert texts(page, "user") == [turn.question]
        assert answer(page) == turn.text

    @rule(target=discussions, effort=efforts)
    def start(self, effort):
        return [self.begin(lambda text: self.host.start(text, effort=effort), effort, None)]

    @rule(turns=discussions, effort=efforts)
    def reply(self, turns, effort):
        def send(text):
            return self.host.reply(turns[-1].summary, text, effort=effort)

        if turns[-1].status == "inProgress":
            self.run(refused(send("too soon"), "DISCUSSION_BUSY"))
        else:
            turns.append(self.begin(send, effort, turns[-1].effort))

    @rule(turns=discussions)
    def finish(self, turns):
        turns[-1].gate.set()
        if turns[-1].status == "inProgress":
            turns[-1].status, turns[-1].text = "completed", "half and the rest"
        self.check(turns[-1], self.run(self.host.finish(latest(turns[-1].summary))))

    @rule(turns=discussions)
    def read(self, turns):
        for turn in turns:
            self.check(turn, self.run(self.host.read(turn.summary)))

    @rule(turns=discussions, back=st.integers(1, 2))
    def cancel(self, turns, back):
        turn = turns[-back % len(turns)]
        if turn.status == "inProgress":
            turn.status = "interrupted"
        assert self.run(self.host.cancel(turn.summary))["status"] == turn.status

    @rule(turns=discussions)
    def kill_child(self, turns):
        if turns[-1].status == "inProgress":
            self.host.codex_of(turns[-1].summary).kill()
            turns[-1].status = "connectionLost"
            self.check(turns[-1], self.run(self.host.finish(turns[-1].summary)))

    @rule()
    def restart(self):
        self.run(self.host.close())
        self.host = self.run(Host.launch(self.user))
        for turn in self.turns:
            if turn.status == "inProgress":
                turn.status = "interrupted"

    @invariant()
    def the_model_saw_each_question_once_with_its_effort(self):
        seen = [(request.question, request.selection[1]) for request in self.model.requests]
        assert seen == [(turn.question, turn.effort) for turn in self.turns]


TestDiscussing = Discussing.TestCase
TestDiscussing.settings = settings(
    max_examples=int(os.environ.get("SEQUENCES", 2)),
    stateful_step_count=15,
    phases=[Phase.generate],  # Shrinking would start thousands of processes.
    suppress_health_check=list(HealthCheck),
)
