"""The state machine, over generated sessions in a world with no files and no processes.

Every change of the agent's is reviewed or listed for the user, and a dismissal removes only the
finding that it names. Sessions have formatters, worktrees, a second session, and an exception or a
kill at any step.
"""

import copy
import itertools
import json
import os
import random
from dataclasses import asdict

import pytest

from codex_discussion_mcp.hooks.calls import EVERYTHING, CallNote
from codex_discussion_mcp.hooks.dismissals import dismissals_in
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.machine import Machine, Situation
from codex_discussion_mcp.hooks.messages import (
    AwaitReviewer,
    BackgroundTask,
    CheckoutRead,
    FilesRead,
    HookFailed,
    MarkReviewed,
    PlanPresented,
    Prompted,
    ReadFiles,
    ReviewEnded,
    ReviewerFree,
    ReviewWasKilled,
    SendBack,
    StartReview,
    Stopped,
)
from codex_discussion_mcp.hooks.outcome import RelayedFinding, ReviewOutcome
from codex_discussion_mcp.hooks.state import PLAN, AgentSession
from codex_discussion_mcp.hooks.task import MAX_PARTS, Task

ROOTS = ["/main", "/tree"]
PATHS = [f"{root}/{root[1]}{number}" for root in ROOTS for number in range(3)]


class KilledError(Exception):
    pass


class World:
    """Each file is the list of the changes that were made to it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.files = {path: [] for path in PATHS}
        self.numbers = itertools.count()

    def change(self, path):
        self.files[path].append(next(self.numbers))
        return self.files[path][-1]

    def versions(self):
        return {path: len(changes) for path, changes in self.files.items()}


class Host:
    """One session. It carries out the machine's actions in steps, as `runner.py` does."""

    def __init__(self, world, watches=True, trouble=0):
        self.world, self.trouble = world, trouble
        self.options = HookOptions(watch_tools=watches)
        self.saved = {"session": AgentSession(), "seen": None, "unreviewed": {}}
        self.journal, self.stamps = [], world.versions()
        self.own = {}  # The path of each change that the agent made.
        self.reviewed, self.listed, self.told, self.sent_back = set(), set(), "", []
        self.ledgers, self.issued = {}, []
        self.outcomes = []  # Scripted ones, which come before those of chance.

    @property
    def session(self):
        return self.saved["session"]

    def note(self, kind, call="", changed=None):
        if changed is None:
            now = self.world.versions()
            changed = [path for path in now if now[path] != self.stamps[path]]
            self.stamps = now
        if self.options.watch_tools:
            self.journal.append(CallNote(kind, changed, call))

    def write(self, path=None):
        path = path or self.world.random.choice(PATHS)
        self.own[self.world.change(path)] = path
        return path

    def edit(self, path=None, *, is_formatted=False):
        path = self.write(path)
        self.note("edited", changed=[path])
        if is_formatted:
            self.write(path)

    def command(self, end="ended", meanwhile=lambda: None):
        call = str(next(self.world.numbers))
        self.note("began", call)
        self.write()
        meanwhile()
        if end:
            self.note(end, call)

    def send(self, event):
        """Returns the line for the user."""
        is_prompt = isinstance(event, Prompted)
        machine = Machine(Situation(self.options, now=0, is_prompt=is_prompt))
        if self.session.is_in_review:
            machine.receive(self.session, ReviewWasKilled())
        try:
            given = event
            while given:
                given = self.wait_for(self.step(machine, given))
        except KilledError:
            # A host that kills a prompt's hook drops the prompt, and the user sends it again.
            return self.send(event) if is_prompt else ""
        except KeyError:
            machine.receive(self.session, HookFailed("A fault."))
        line = machine.pop_user_message(self.session)
        self.told += line
        for text in line.split(". "):
            if "not reviewed:" in text or "stay unreviewed:" in text:
                self.listed |= {each for each, path in self.own.items() if path[-2:] in text}
        return line

    def step(self, machine, given):
        """Works on a copy of the state, which counts only if no trouble comes."""
        state = copy.deepcopy(self.saved)
        session = state["session"]
        for note in self.journal:
            machine.receive(session, note)
        if session.activity.open_calls:
            now = self.world.versions()
            changed = [path for path in now if now[path] != self.stamps[path]]
            machine.receive(session, CallNote("looked", changed))
        actions, slow, sent_back = machine.receive(session, given), None, []
        while actions:
            self.maybe_fail()
            match action := actions.pop(0):
                case ReadFiles():
                    actions += machine.receive(session, self.read_files(state, action))
                case MarkReviewed(root):
                    state["unreviewed"][root] = {}
                    machine.receive(session, CheckoutRead(root))
                case SendBack(text):
                    sent_back.append(text)
                case StartReview() | AwaitReviewer():
                    slow = action
        self.maybe_fail()
        state["session"] = AgentSession.parse(json.loads(json.dumps(asdict(session))))
        self.saved, self.journal = state, []
        self.sent_back += sent_back
        return slow

    def maybe_fail(self):
        if self.world.random.random() < self.trouble:
            raise self.world.random.choice([KeyError, KilledError])

    def read_files(self, state, request):
        seen, now = state["seen"] or self.first_versions, self.world.versions()
        checkouts = []
        for root in ROOTS:
            work, by_others = state["unreviewed"].setdefault(root, {}), []
            for path in (
                each for each in PATHS if each.startswith(root) and seen[each] != now[each]
            ):
                if path in request.touched or EVERYTHING in request.touched:
                    work.setdefault(path[-2:], []).extend(self.world.files[path][seen[path] :])
                else:
                    by_others.append(path[-2:])
            checkouts.append(CheckoutRead(root, list(work), str(work), by_others))
        state["seen"] = now
        return FilesRead(checkouts)

    def wait_for(self, action):
        if not isinstance(action, StartReview):
            return action and ReviewerFree()
        outcome = self.outcomes.pop(0) if self.outcomes else self.by_chance(action)
        self.maybe_fail()
        if outcome.is_done and action.subject != PLAN:
            for changes in self.saved["unreviewed"][action.subject].values():
                self.reviewed.update(changes)
        return ReviewEnded(action, outcome)

    def by_chance(self, review):
        """Keeps a ledger for each subject, which also has the findings of a killed review."""
        chance = self.world.random
        ledger = self.ledgers.setdefault(review.subject, {})
        for entry in review.dismissals:
            for name in entry.partition(":")[0].split(", "):
                ledger.pop(name, None)
        if chance.random() < 0.2:
            return ReviewOutcome("failed", "No quota.")
        number = max([review.ids_after, *(int(name[1:]) for name in ledger)])
        for _ in range(chance.randint(0, 2)):
            number += 1
            name, priority = f"F{number}", chance.choice([0, 3])
            ledger[name] = RelayedFinding(name, priority, f"Of {name}", is_serious=not priority)
        findings = list(ledger.values())
        return ReviewOutcome("whole", discussion_id="d", findings=findings, last_number=number)

    def begin(self):
        self.first_versions = self.stamps = self.world.versions()
        trouble, self.trouble = self.trouble, 0
        self.prompt()
        self.trouble = trouble
        return self

    def prompt(self, text="Go.", prompt_id=None):
        return self.send(Prompted(text, prompt_id or str(next(self.world.numbers))))

    def stop(self, said="", background=()):
        return self.send(Stopped(said, background))

    def standing(self):
        subjects = self.session.subjects.items()
        return [(name, key) for key, subject in subjects for name in subject.standing]


def act(host, other):
    chance, world = host.world.random, host.world
    if host.session.phase == "idle" and not host.options.watch_tools:
        host.prompt("<task-notification>")  # What wakes an agent that has stopped.
    actions = [
        lambda: host.edit(is_formatted=chance.random() < 0.5),
        host.command,
        lambda: host.command(end=chance.choice([None, "backgrounded"])),
        lambda: host.command(meanwhile=lambda: host.command()),
        lambda: world.change(chance.choice(PATHS)),  # By the user.
        other.edit,
        other.stop,
        host.prompt,
        lambda: host.prompt("Typed ahead.", host.session.prompt_id),
        lambda: host.send(PlanPresented(f"Plan {chance.random()}")),
        lambda: host.stop(background=[BackgroundTask(str(chance.random()), "shell")]),
    ]
    chance.choice(actions)()


def stop_with_a_dismissal(host):
    """Checks the second rule. The reviews of this stop fail, so that they change no finding."""
    standing = host.standing()
    assert len({name for name, _ in standing}) == len(standing), "two findings share an id"
    in_checkouts = [each for each in standing if each[1] != PLAN]
    if in_checkouts:
        named = host.world.random.choice(in_checkouts)
        host.outcomes = [ReviewOutcome("failed", "No quota.")] * len(ROOTS)
        trouble, host.trouble = host.trouble, 0
        host.stop(f"Dismiss {named[0]}: on purpose")
        host.outcomes, host.trouble = [], trouble
        assert set(standing) - set(host.standing()) == {named}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SESSIONS", "40"))))
def test_the_two_rules(seed):
    world = World(seed)
    host = Host(world, watches=seed % 4 != 3, trouble=seed % 3 * 0.06).begin()
    other = Host(world).begin()
    for _ in range(6):
        host.prompt()
        for _ in range(world.random.randint(1, 6)):
            act(host, other)
        sent_before = len(host.sent_back)
        for _ in range(4):
            host.stop()
            # Only tool events can show work that follows a stop with no send-back.
            if host.options.watch_tools or host.session.phase == "working":
                host.edit()
        assert len(host.sent_back) - sent_before <= 2 * len(ROOTS)
        host.stop()
        stop_with_a_dismissal(host)

    host.trouble = 0
    host.stop()
    host.prompt()
    host.outcomes = [ReviewOutcome("whole")] * len(ROOTS)
    host.stop()
    assert set(host.own) - host.reviewed - host.listed == set()
    assert "outside the agent's calls" not in host.told or host.options.watch_tools


@pytest.fixture
def host():
    return Host(World(0)).begin()


def finds(*findings, **more):
    return ReviewOutcome("whole", discussion_id="d" * 36, findings=findings, **more)


LEAK = RelayedFinding("F1", 1, "A leak")
TYPO = RelayedFinding("F2", 3, "A typo", is_serious=False)


def turn(host, outcome):
    host.edit(PATHS[0])
    host.outcomes = [outcome]
    return host.stop()


def test_a_file_that_no_call_changed_is_listed_and_not_reviewed(host):
    host.edit(PATHS[0], is_formatted=True)
    users = host.world.change(PATHS[1])
    host.outcomes = [finds()]
    assert "not reviewed: m1" in host.stop()
    assert host.reviewed == set(host.own) - {users}


def test_a_minor_finding_is_announced_once_and_a_fix_is_told(host):
    lines = [turn(host, finds(LEAK, TYPO, tokens=100))]
    lines.append(turn(host, finds(TYPO, resolved=["F1"], tokens=1000)))
    lines.append(turn(host, finds(TYPO, resolved=["F1"])))
    assert ["A typo" in line for line in lines] == [True, False, False]
    assert ["Now fixed: A leak" in line for line in lines] == [False, True, False]
    assert "1,100 in this session" in lines[1]
    assert lines[1].endswith(" show dddddddd")


def test_a_failed_review_is_tried_again_after_the_next_prompt_with_no_edit(host):
    assert "tries again" in turn(host, ReviewOutcome("failed", "No quota."))
    assert host.stop() == ""
    host.prompt()
    host.outcomes = [finds()]
    assert "found no problem" in host.stop()


def test_a_queued_prompt_with_the_old_id_has_its_work_reviewed(host):
    for _ in range(3):
        line = turn(host, finds(LEAK))
    assert line.startswith("The last version of the changes")
    host.prompt("And this.", host.session.prompt_id)
    assert "found no problem" in turn(host, finds())
    assert host.reviewed == set(host.own)


@pytest.mark.parametrize(
    ("kind", "stops"), [("shell", 2), ("subagent", None), ("workflow", None), ("teammate", None)]
)
def test_a_server_postpones_one_stop_and_another_agent_all(host, kind, stops):
    host.edit()
    host.outcomes = [finds()]
    reviewed_at = []
    for number in (1, 2, 3):
        host.stop(background=[BackgroundTask("1", kind)])
        reviewed_at += [number] if host.reviewed else []
    assert next(iter(reviewed_at), None) == stops


def test_a_formatter_that_runs_after_a_postponed_stop_is_reviewed(host):
    host.edit(PATHS[0])
    host.stop(background=[BackgroundTask("1", "subagent")])
    host.write(PATHS[0])
    host.outcomes = [finds()]
    host.stop()
    assert host.reviewed == set(host.own)


def test_the_worst_outcome_of_two_checkouts_comes_first(host):
    host.edit(PATHS[0])
    host.edit(PATHS[-1])
    host.outcomes = [finds(), finds(LEAK)]
    line = host.stop()
    assert line.startswith("Codex found 1 serious problem")
    assert "Codex reviewed the changes in /main and found no problem" in line


@pytest.mark.parametrize(
    ("said", "count"),
    [("**Dismiss F1**: fine", 1), ("Dismissed F1.", 1), ("Dismissing F1 would be wrong.", 0)],
)
def test_only_a_plain_dismissal_counts(said, count):
    assert len(list(dismissals_in(said))) == count


def test_a_full_task_keeps_a_prompt_that_no_review_has_seen():
    task = Task([["user_prompt", "Old."]] * MAX_PARTS, reviewed_parts=MAX_PARTS)
    task.add_prompt("Typed ahead.", is_typed_ahead=True)
    task.add_prompt("Next.", is_typed_ahead=False)
    assert [text for _, text in task.parts] == ["Typed ahead.", "Next."]
