"""The stop hook on real repositories. A stand-in for the review notes what it gets.

Every line of the agent's is reviewed or named to the user. No pulled line is blamed on it, and
nothing that the user wrote between two turns.
"""

import asyncio
import os
import uuid
from collections import Counter
from contextlib import suppress

import pytest

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.store import ObjectStore
from codex_discussion_mcp.hooks import checkout, stamps
from codex_discussion_mcp.hooks.calls import is_a_call, note_call
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.folders import session_folder
from codex_discussion_mcp.hooks.hosts import CLAUDE
from codex_discussion_mcp.hooks.outcome import RelayedFinding, ReviewOutcome
from codex_discussion_mcp.hooks.runner import Hook
from codex_discussion_mcp.util.errors import DiscussionError
from desk import FILES, Desk, lines_in
from traps import write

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
        self.reviewed, self.findings = [], []
        self.in_doubt = set()  # What the user added or erased during a turn.

    async def review(self, review, folder, work):
        trouble, self.trouble = self.trouble, None
        if trouble:
            raise trouble
        self.tasks.append(review.task)
        self.reviewed.append(list(work.old))
        store = ObjectStore(work.store_folder)
        store.borrow_from(folder)
        olds = await store.contents([entry or "" for entry in work.old.values()])
        for name, content in zip(work.old, olds, strict=True):
            old, new = Counter(content.decode().splitlines()), Counter(lines_in(folder / name))
            self.added += new - old
            self.removed += old - new
        return ReviewOutcome("whole", discussion_id="discussion", findings=self.findings)

    def event(self, name, **fields):
        self.desk.log.append(f"## {name} {fields.get('tool_name', '')}")
        event = {"hook_event_name": name, "session_id": self.name, "cwd": str(self.desk.here)}
        event |= fields
        if is_a_call(CLAUDE, event):
            if self.options.watch_tools:
                note_call(CLAUDE, event)
            return
        with suppress(Killed):
            answer = asyncio.run(Hook(CLAUDE, event, self.options, self).answer())
            self.told += answer.get("systemMessage", "")
            self.desk.log.append(answer.get("systemMessage", ""))
            assert "A fault in this server" not in self.told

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
        self.desk.add_line("agent", file)
        self.event("PostToolUse", tool_name="Edit", tool_input={"file_path": str(file)})

    def work(self):
        chance = self.desk.random
        for _ in range(chance.randint(0, 3)):
            chance.choice([self.command, self.command, self.edit])()
            if self.options.watch_tools and chance.random() < 0.4:
                before = self.desk.lines([self.desk.here])
                chance.choice([self.desk.edit, self.desk.erase])("user")
                self.in_doubt |= before ^ self.desk.lines([self.desk.here])

    def stop(self, **fields):
        self.event("Stop", **{"last_assistant_message": "Done."} | fields)

    def clear(self):
        self.event("SessionEnd", reason="clear")
        self.name = str(uuid.uuid4())

    def damage(self):
        files = sorted(p for p in session_folder(self.name).rglob("*") if p.is_file())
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
        may_be_reviewed = desk.written | session.in_doubt
        if "damaged" in session.told:  # Without its snapshots, the hook reviews more.
            session.added.clear()
            session.removed.clear()
            continue
        assert set(session.added) - may_be_reviewed - desk.revived == set(), "another's line"
        assert set(session.removed) - may_be_reviewed - desk.erased == set(), "another's removal"
        assert [line for line, count in session.added.items() if count > 1] == []
        missed = desk.written - earlier - desk.gone - set(session.added)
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
    files = list(session_folder(session.name).rglob(emptied))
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


def test_the_task_has_typed_ahead_prompts_and_the_message_that_they_answer(session):
    session.stop(last_assistant_message="Option 2 is a cache.")
    session.prompt("Do option 2.")
    session.prompt("And log it.", is_typed_ahead=True)
    session.edit()
    session.stop()
    assert [text in session.tasks[0] for text in ("is a cache", "Do option", "log it")] == [
        True
    ] * 3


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


def reformat(file):
    file.write_text(file.read_text().upper())


@pytest.mark.parametrize("is_late", [False, True])
def test_what_a_formatter_makes_of_the_agents_lines_is_reviewed(session, is_late):
    session.edit("a.txt")
    if is_late:  # The review fails, and the formatter runs between two turns.
        session.trouble = Killed()
        session.stop()
    reformat(session.desk.root / "a.txt")
    session.prompt() if is_late else session.command(lambda _: None)
    session.stop()
    assert {line.upper() for line in session.desk.written} <= set(session.added)
    assert "outside" not in session.told


def test_the_users_edit_between_turns_stays_out_of_a_file_with_unreviewed_work(session):
    session.edit("a.txt")
    session.trouble = Killed()
    session.stop()
    session.desk.add_line("user", session.desk.root / "a.txt")
    session.prompt()
    session.stop()
    assert set(session.added) == session.desk.written
    assert "stopped before its end" in session.told


def test_work_by_shell_commands_in_a_worktree_that_the_agent_added_is_reviewed(session):
    desk = session.desk
    tree = desk.root.parent / "task"
    session.command(lambda _: desk.git("worktree", "add", str(tree)))
    session.command(lambda who: desk.add_line(who, tree / "a.txt"))
    session.stop()
    assert set(session.added) == desk.written


def test_a_file_that_another_session_edits_during_our_command_is_left_to_it(session):
    other = Session(session.desk)
    other.prompt()
    session.command(lambda _: other.edit("b.txt"))
    session.command(lambda who: session.desk.add_line(who, session.desk.root / "a.txt"))
    session.stop()
    other.stop()
    assert (session.reviewed, other.reviewed) == ([["a.txt"]], [["b.txt"]])


@pytest.mark.parametrize(
    "name", ["a.txt", "sub/new.txt", "empty/inner/new.txt", "logs/new.txt", "new/한글.txt"]
)
def test_a_commands_change_is_seen_wherever_git_sees_it(tmp_path, name):
    desk = Desk(tmp_path, 0)
    write(desk.root / ".gitignore", "*.log\nbuild\n")
    write(desk.root / "logs/old.log", "")
    write(desk.root / "build/old.txt", "")
    (desk.root / "empty/inner").mkdir(parents=True)
    session = Session(desk)
    session.prompt()
    session.command(lambda who: desk.add_line(who, desk.root / name))
    session.stop()
    assert session.reviewed == [[name]]
    assert f"{desk.root}/build/" not in stamps.Stamps.load(session_folder(session.name)).by_path


def test_a_new_folder_that_is_too_large_to_watch_is_the_agents(session, monkeypatch):
    monkeypatch.setattr(stamps, "MAX_NEW_ENTRIES", 2)
    names = [f"vendor/{number}.txt" for number in range(4)]
    session.command(lambda _: [write(session.desk.root / name, "a\n") for name in names[:3]])
    session.command(lambda _: write(session.desk.root / names[3], "a\n"))
    session.stop()
    assert session.reviewed == [names]


def test_a_tool_event_starts_no_git_and_nothing_keeps_a_copy_of_a_secret(session, monkeypatch):
    secrets = [".env", ".aws/credentials"]
    with monkeypatch.context() as patch:
        patch.delattr(Git, "run")
        session.command(lambda _: [write(session.desk.root / name, name) for name in secrets])
        session.edit("a.txt")
    session.stop()
    kept = {file.parent.name + file.name for file in session_folder(session.name).rglob("*")}
    ids = session.desk.git("hash-object", "a.txt", *secrets).stdout.split()
    assert [each in kept for each in ids] == [True, False, False]


@pytest.mark.parametrize("size", [10, checkout.SMALL_FILE_BYTES + 1])
def test_data_that_fills_the_snapshot_costs_no_review(tmp_path, monkeypatch, size):
    monkeypatch.setattr(checkout, "MAX_KEPT_BYTES", size)
    desk = Desk(tmp_path, 0)
    write(desk.root / "a.csv", "x" * size)
    session = Session(desk)
    for _ in range(2):
        session.prompt()
        session.edit("new.txt")
        session.stop()
    assert set(session.added) == desk.written


@pytest.mark.parametrize("is_serious", [False, True])
def test_going_back_costs_a_review_only_where_a_problem_comes_back(session, is_serious):
    file = session.desk.root / "a.txt"
    session.findings = [RelayedFinding("F1", 3, "A typo", "a.txt", is_serious=is_serious)]
    session.edit("a.txt")
    first_version = file.read_text()
    session.stop()
    session.edit("a.txt")
    session.stop()
    session.prompt()
    session.command(lambda _: write(file, first_version))
    session.stop()
    assert len(session.reviewed) == 2 + is_serious
    session.prompt()
    session.told = ""
    session.command(lambda _: session.desk.git("checkout", "--", "."))
    session.stop()
    assert len(session.reviewed) == 2 + is_serious
    assert session.told.startswith("The agent went back")


def test_going_back_to_a_commit_in_which_a_review_found_a_problem_is_reviewed(session):
    session.findings = [RelayedFinding("F1", 1, "A leak", "a.txt")]
    session.edit("a.txt")
    session.command(session.desk.save)
    session.stop()
    session.findings = []
    session.edit("a.txt")
    session.stop()
    session.prompt()
    session.command(lambda _: session.desk.git("checkout", "--", "."))
    session.stop()
    assert len(session.reviewed) == 3


@pytest.mark.parametrize("error", [KeyError("odd"), TypeError(), DiscussionError("DISK_FULL", "")])
def test_an_error_while_the_files_are_read_loses_no_work(session, monkeypatch, error):
    def fail(*_):
        raise error

    session.edit("a.txt")
    with monkeypatch.context() as patch, suppress(AssertionError):
        patch.setattr(checkout.Checkout, "_replace_lost_old_files", fail)
        session.stop()
    assert session.told.startswith("Codex did not review")
    session.told = ""
    session.prompt()
    session.stop()
    assert set(session.added) == session.desk.written


@pytest.mark.parametrize(("undone", "reviews"), [("a.txt", 2), (".", 1)])
def test_undoing_only_a_part_of_what_broke_the_tests_has_them_run_again(session, undone, reviews):
    session.findings = [RelayedFinding("F1", 1, "They fail", "b.txt", is_about_tests=True)]
    session.edit("a.txt")
    session.edit("b.txt")
    session.stop()
    session.command(lambda _: session.desk.git("checkout", "--", undone))
    session.stop()
    assert len(session.reviewed) == reviews
    assert ("That undoes: They fail" in session.told) == (reviews == 1)
