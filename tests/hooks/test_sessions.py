"""The stop hook's two rules, over generated sessions. A stand-in for the review notes what it gets.

Every line of the agent's is reviewed or named to the user, and no other line is blamed on it.
"""

import asyncio
import os
import uuid
from collections import Counter
from contextlib import suppress

import pytest

from codex_discussion_mcp.hooks.calls import needs_a_look, note_call
from codex_discussion_mcp.hooks.events import Hook
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import HookOutput, Relay, note_dismissals
from codex_discussion_mcp.hooks.hosts import CLAUDE
from codex_discussion_mcp.hooks.memory import Gate, Memory, digest
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import hooks_folder
from desk import FILES, Desk, lines_in

SEEDS = range(int(os.environ.get("SESSIONS", "3")))
STASHED = "in a stash or on another branch was not reviewed"


class Killed(BaseException):
    pass


class Session:
    """Sends a host's events, and keeps the lines that went to a review."""

    def __init__(self, desk, watches=True):
        self.desk, self.name = desk, str(uuid.uuid4())
        self.options = HookOptions(watch_tools=watches, send_task=True)
        self.added, self.removed, self.told = Counter(), Counter(), ""
        self.trouble, self.prompt_id, self.tasks = None, None, []

    async def review(self, job):
        trouble, self.trouble = self.trouble, None
        if trouble:
            raise trouble
        self.tasks.append(job.task)
        olds = await job.checkout.store.contents([e or "" for e in job.old.values()])
        for name, content in zip(job.old, olds, strict=True):
            old, new = Counter(content.decode().splitlines()), Counter(lines_in(job.folder / name))
            self.added += new - old
            self.removed += old - new
        return Relay("discussion", [], True, None, [])

    def event(self, name, **fields):
        self.desk.log.append(f"## {name} {fields.get('tool_name', '')}")
        event = {"hook_event_name": name, "session_id": self.name, "cwd": str(self.desk.here)}
        with suppress(Killed):
            answer = asyncio.run(Hook(CLAUDE, event | fields, self.options, self).answer())
            self.told += answer.get("systemMessage", "")
            self.desk.log.append(answer.get("systemMessage", ""))

    def prompt(self, text="Go.", is_typed_ahead=False):
        self.prompt_id = self.prompt_id if is_typed_ahead else str(uuid.uuid4())
        self.event("UserPromptSubmit", prompt=text, prompt_id=self.prompt_id)

    def command(self, action=None, ends=True, **response):
        call = {"tool_name": "Bash", "tool_use_id": str(uuid.uuid4())}
        self.event("PreToolUse", **call)
        (action or self.desk.act)("agent")
        if ends:
            self.event("PostToolUse", **call, tool_response=response)

    def edit(self, name=None):
        file = self.desk.here / (name or self.desk.random.choice([*FILES, "fresh.txt"]))
        response = {"originalFile": file.read_text() if file.exists() else None}
        self.desk.add_line("agent", file)
        given = {"file_path": str(file)}
        self.event("PostToolUse", tool_name="Edit", tool_input=given, tool_response=response)

    def work(self):
        chance = self.desk.random
        for _ in range(chance.randint(0, 3)):
            chance.choice([self.command, self.command, self.edit])()
            if self.options.watch_tools and chance.random() < 0.4:
                chance.choice([self.desk.edit, self.desk.erase])("user")

    def stop(self, **fields):
        self.event("Stop", **{"last_assistant_message": "Done."} | fields)

    def clear(self):
        self.event("SessionEnd", reason="clear")
        self.name = str(uuid.uuid4())

    def damage(self):
        files = sorted(p for p in (hooks_folder() / digest(self.name)).rglob("*") if p.is_file())
        files = [file for file in files if file.suffix == ".json" or file.parent.name == "states"]
        self.desk.random.choice(files).write_bytes(b"")


def one_prompt(session):
    """From a prompt to the stop that ends its work."""
    endings = ["stop", "typed ahead", "interrupt", "background", "limit", "killed", "damage"]
    ending = session.desk.random.choice(endings + ["clear"] * session.options.watch_tools)
    session.desk.log.append(f"### {ending}")
    session.prompt()
    session.work()
    if ending == "typed ahead":
        session.prompt("Also this.", is_typed_ahead=True)
    elif ending in ("interrupt", "clear"):
        session.command(ends=False)
        session.clear() if ending == "clear" else None
        session.prompt("Go on.")
    elif ending == "background":
        session.command(backgroundTaskId="1")
        session.stop(background_tasks=[{"id": str(uuid.uuid4()), "type": "shell"}])
        session.desk.edit("agent")
        session.prompt("<task-notification>Done.")
    elif ending in ("limit", "killed"):
        session.trouble = Killed() if ending == "killed" else DiscussionError("TURN_FAILED", "No.")
        session.stop()
        session.trouble = None
        session.prompt("Again.")
        session.edit()
    elif ending == "damage":
        session.damage()
    if ending != "background":  # Until its stop, the user's edits would be of uncertain origin.
        session.work()
    session.stop()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_each_line_of_the_agents_is_reviewed_once_and_no_other_line_is(tmp_path, seed):
    desk = Desk(tmp_path, seed)
    session = Session(desk, watches=seed % 3 != 2)
    for _ in range(5):
        for _ in range(desk.random.randint(0, 2)):
            desk.act("user")
        session.told, earlier = "", set(desk.written)
        one_prompt(session)
        print("\n".join(filter(None, desk.log)))
        desk.log = []

        for line in desk.revived:
            session.added[line] = min(session.added[line], 1)
        assert set(session.added) - desk.written - desk.revived == set(), "another's line"
        assert set(session.removed) - desk.erased - desk.written == set(), "another's removal"
        assert [line for line, count in session.added.items() if count > 1] == []
        missed = desk.written - earlier - desk.gone - set(session.added)
        if "damaged" not in session.told:
            assert missed & desk.lines() == set(), "a line in the checkout was not reviewed"
            assert STASHED in session.told or not missed & desk.lines_put_aside()


@pytest.fixture
def session(tmp_path):
    session = Session(Desk(tmp_path, 0))
    session.prompt()
    return session


def test_the_agents_stash_is_reviewed_when_it_comes_back(session):
    session.edit("a.txt")
    session.command(session.desk.stash)
    session.stop()
    assert STASHED in session.told
    session.prompt()
    session.command(lambda _: session.desk.git("stash", "pop"))
    session.stop()
    assert set(session.added) == session.desk.written


def test_an_edit_between_calls_is_named_and_not_reviewed(session):
    session.command(lambda _: None)
    session.desk.add_line("user", session.desk.root / "b.txt")
    session.command(lambda _: None)
    session.stop()
    assert not session.added
    assert "not reviewed: b.txt" in session.told


@pytest.mark.parametrize("emptied", ["objects/??/*", "HEAD"])
def test_work_after_a_power_cut_is_reviewed(session, emptied):
    session.edit("fresh.txt")
    session.stop()
    files = list((hooks_folder() / digest(session.name)).rglob(emptied))
    assert files
    for file in files:
        file.unlink()
        file.touch()
    session.prompt()
    session.edit("fresh.txt")
    session.stop()
    assert set(session.added) == session.desk.written
    assert "damaged" in session.told


def test_an_edit_beside_a_background_command_is_not_in_doubt(session):
    session.command(lambda _: None, backgroundTaskId="1")
    session.edit("a.txt")
    session.stop()
    assert set(session.added) == session.desk.written
    assert "uncertain" not in session.told


def test_an_abandoned_session_does_not_hide_a_new_ones_work(session):
    session.edit("a.txt")
    later = Session(session.desk)
    later.prompt()
    later.command(lambda who: later.desk.add_line(who, later.desk.root / "a.txt"))
    later.stop()
    assert len(later.added) == 1
    assert "Another session" in later.told


def test_what_changes_in_a_call_with_no_end_is_of_uncertain_origin(session):
    session.command(session.desk.edit, ends=False)
    session.prompt()
    session.stop()
    assert set(session.added) == session.desk.written
    assert "uncertain" in session.told


@pytest.mark.parametrize(("kind", "stops"), [("shell", 2), ("subagent", None)])
def test_a_server_postpones_one_stop_and_a_subagent_all(session, kind, stops):
    session.edit()
    reviewed_at = []
    for number in (1, 2, 3):
        session.stop(background_tasks=[{"id": "1", "type": kind}])
        reviewed_at += [number] if session.added else []
    assert next(iter(reviewed_at), None) == stops


def test_a_commit_by_another_tool_is_the_agents(session):
    def as_jj_does(who):
        git = session.desk.git
        session.desk.edit(who)
        git("add", "--all")
        commit = git("commit-tree", "-pHEAD", "-mwork", git("write-tree").stdout.strip())
        git("update-ref", "--no-deref", "-m", "export from jj", "HEAD", commit.stdout.strip())

    session.command(as_jj_does)
    session.stop()
    assert set(session.added) == session.desk.written


def test_work_that_comes_back_as_a_squashed_merge_is_the_agents(session):
    desk = session.desk

    def through_a_pull_request(who):
        desk.git("switch", "-c", "topic")
        desk.add_line(who, desk.root / "a.txt")
        desk.commit()
        desk.git("pull", "--squash", str(desk.root), "topic", cwd=desk.theirs)
        desk.add_line("colleague", desk.theirs / "a.txt")
        desk.commit(desk.theirs)
        desk.git("push", "origin", "HEAD:main", cwd=desk.theirs)
        for words in (["switch", "main"], ["branch", "-D", "topic"], ["pull"]):
            desk.git(*words)

    session.command(through_a_pull_request)
    session.stop()
    assert set(session.added) == desk.written


def test_undoing_a_fix_is_reviewed_although_an_old_branch_lacks_it_too(tmp_path):
    desk = Desk(tmp_path, 0)
    desk.git("switch", "-c", "stale")
    desk.git("commit", "--allow-empty", "--message=stale")
    desk.git("switch", "main")
    desk.add_line("user", desk.root / "a.txt")
    desk.commit()
    session = Session(desk)
    session.prompt()
    session.command(lambda _: desk.git("checkout", "HEAD^", "a.txt"))
    session.stop()
    assert len(session.removed) == 1


def test_work_in_another_repository_or_a_removed_worktree_is_named(session):
    desk = session.desk
    session.edit(desk.theirs / "a.txt")
    session.command(desk.enter_a_worktree)
    session.edit()
    session.command(lambda _: None)
    tree, desk.here = desk.here, desk.root
    session.command(lambda _: desk.git("worktree", "remove", "--force", str(tree)))
    session.stop()
    assert (str(desk.theirs) in session.told, str(tree) in session.told) == (True, True)


def test_what_the_user_edits_after_a_session_has_ended_is_not_the_agents(session):
    session.command(session.desk.edit, ends=False)
    session.clear()
    session.desk.edit("user")
    session.prompt()
    session.stop()
    assert set(session.added) == session.desk.written


@pytest.mark.parametrize(
    ("said", "count"),
    [("**Dismiss F1**: fine", 1), ("Dismissed F1.", 1), ("Dismissing F1 would be wrong.", 0)],
)
def test_only_a_plain_dismissal_counts(said, count):
    assert len(note_dismissals(Gate(standing={"F1": "A leak"}), said, HookOutput())) == count


def test_the_task_has_typed_ahead_prompts_and_the_message_that_they_answer(session):
    session.stop(last_assistant_message="Option 2 is a cache.")
    session.prompt("Do option 2.")
    session.prompt("And log it.", is_typed_ahead=True)
    session.edit()
    session.stop()
    assert [text in session.tasks[0] for text in ("is a cache", "Do option", "log it")] == [
        True
    ] * 3


@pytest.mark.parametrize("name", ["a.txt", "sub/new.txt", "empty/inner/new.txt"])
def test_the_short_way_is_taken_only_while_no_file_changes(session, name):
    (session.desk.root / "empty/inner").mkdir(parents=True)
    event = {"tool_name": "Bash", "cwd": str(session.desk.root)}

    def needs_one():
        with Memory.of(session.name) as memory:
            return needs_a_look(CLAUDE, event, memory)

    while needs_one():  # A file counts as changed for a tick of the clock.
        session.command(lambda _: None)
    session.desk.add_line("user", session.desk.root / name)
    assert needs_one()


def test_the_agents_edit_in_a_submodule_is_reviewed_and_an_update_of_it_is_not(tmp_path):
    desk = Desk(tmp_path, 0)
    desk.git("-c", "protocol.file.allow=always", "submodule", "add", "../origin", "library")
    desk.commit()
    session = Session(desk)
    session.prompt()
    desk.colleague_pushes()
    session.command(lambda _: desk.git("pull", cwd=desk.root / "library"))
    session.edit("library/a.txt")
    session.stop()
    assert set(session.added) == desk.written


@pytest.mark.parametrize(("name", "is_copied"), [("notes.txt", True), (".env", False)])
def test_a_tool_event_keeps_no_copy_of_an_edited_secret(session, name, is_copied):
    path = session.desk.here / name
    path.write_text("new text\n")
    edit = {"tool_name": "Edit", "tool_input": {"file_path": str(path)}}
    event = {"hook_event_name": "PostToolUse", "cwd": str(session.desk.here), **edit}
    with Memory.of(session.name) as memory:
        note_call(CLAUDE, event | {"tool_response": {"originalFile": "old text\n"}}, memory)
    copies = {file.read_text() for file in memory.folder.glob("edit-*")}
    assert copies == ({"old text\n", "new text\n"} if is_copied else set())
