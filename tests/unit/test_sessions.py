"""The stop hook's two rules, over generated sessions in real repositories.

Each line says who wrote it, as in "agent 17". A stand-in for the review notes what it is given.
"""

import asyncio
import json
import os
import random
import subprocess
import uuid
from collections import Counter

import pytest

from codex_discussion_mcp.hooks.events import Hook
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import Relay
from codex_discussion_mcp.hooks.hosts import CLAUDE

FILES = ["a.txt", "b.txt", "sub/é c.txt"]
SEEDS = range(int(os.environ.get("SESSIONS", "12")))
CONFLICT_MARKS = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")
PUT_ASIDE = "in a stash or on another branch was not reviewed"


class Desk:
    """A user's clone, and that of a colleague who pushes to the same place."""

    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.root, self.theirs = folder / "mine", folder / "theirs"
        self.log, self.count = [], 0
        self.written = set()  # By the agent.
        self.erased = set()  # By the agent.
        self.gone = set()  # Erased by anybody.
        self.revived = set()  # Those of them that the agent took back in a conflict.
        self.git("init", "--bare", "--initial-branch=main", "origin", cwd=folder)
        self.git("clone", "origin", "theirs", cwd=folder)
        for name in FILES * 8:
            self.add_line("first", self.theirs / name)
        self.commit(self.theirs)
        self.git("push", "origin", "HEAD:main", cwd=self.theirs)
        self.git("clone", "origin", "mine", cwd=folder)
        self.here, self.checkouts = self.root, [self.root]

    def git(self, *words, cwd=None, check=True):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        self.log.append(f"git {' '.join(words)}" if cwd != self.theirs else "")
        done = subprocess.run(
            ["git", *identity, "-c", "core.editor=true", *words],
            cwd=cwd or self.here,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def add_line(self, who, file):
        self.count += 1
        line, lines = f"{who} {self.count}", lines_in(file)
        lines.insert(self.random.randint(0, len(lines)), line)
        put_lines(file, lines)
        self.log.append(f"{line} in {file.name}")
        if who == "agent":
            self.written.add(line)

    def commit(self, cwd=None):
        self.git("add", "--all", cwd=cwd)
        self.git("commit", "--allow-empty", "--message=work", cwd=cwd)

    def colleague_pushes(self, branch="main"):
        self.git("checkout", "--detach", "origin/main", cwd=self.theirs)
        for name in self.random.sample([*FILES, f"theirs{self.count}.txt"], 2):
            self.add_line("colleague", self.theirs / name)
        file = self.theirs / self.random.choice(FILES)
        self.gone.update(lines_in(file)[:1])
        put_lines(file, lines_in(file)[1:])
        self.commit(self.theirs)
        self.git("push", "origin", f"HEAD:refs/heads/{branch}", cwd=self.theirs)
        self.git("fetch")

    def resolve(self, who):
        """Keeps both sides of each conflict, and adds a line."""
        listed = self.git("diff", "--name-only", "-z", "--diff-filter=U").stdout
        for name in filter(None, listed.split("\0")):
            lines = [x for x in lines_in(self.here / name) if not x.startswith(CONFLICT_MARKS)]
            put_lines(self.here / name, dict.fromkeys(lines))
            self.add_line(who, self.here / name)
            self.revived |= self.gone.intersection(lines) if who == "agent" else set()
        self.git("add", "--all")

    def lines(self):
        files = [file for root in self.checkouts for file in root.rglob("*.txt")]
        return {line for file in files for line in lines_in(file)}

    def lines_put_aside(self):
        branches = self.git("for-each-ref", "--format=%(refname)", "refs/heads").stdout.split()
        stashes = self.git("stash", "list", "--format=%H %P").stdout.split()
        found = self.git("grep", "-h", "^agent", *branches, *stashes, check=False)
        return set(found.stdout.splitlines())

    # What the user and the agent both do

    def edit(self, who):
        self.add_line(who, self.here / self.random.choice([*FILES, f"new{self.count}.txt"]))

    def erase(self, who):
        file = self.here / self.random.choice(FILES)
        lines = lines_in(file)
        if lines:
            line = lines.pop(self.random.randrange(len(lines)))
            put_lines(file, lines)
            self.log.append(f"{who} erases {line}")
            self.gone.add(line)
            self.erased |= {line} if who == "agent" else set()

    def save(self, who):
        self.commit()

    def amend(self, who):
        self.commit()
        self.edit(who)
        self.git("add", "--all")
        self.git("commit", "--amend", "--allow-empty", "--no-edit")

    def merge(self, who):
        self.colleague_pushes()
        self.commit()
        if self.git("pull", "--no-rebase", "origin", "main", check=False).returncode:
            self.resolve(who)
            self.git("commit", "--no-edit")

    def rebase(self, who):
        self.colleague_pushes()
        self.commit()
        done = self.git("pull", "--rebase", "origin", "main", check=False)
        while done.returncode:
            self.resolve(who)
            done = self.git("rebase", "--continue", check=False)

    def pull_under_a_stash(self, who):
        self.colleague_pushes()
        if "No local changes" in self.git("stash", "--include-untracked").stdout:
            return
        self.git("merge", "--ff-only", "origin/main", check=False)
        if self.git("stash", "pop", check=False).returncode:
            self.resolve(who)
            self.git("stash", "drop")

    def switch(self, who):
        branch = f"topic{self.count}"
        self.colleague_pushes(branch)
        self.commit()
        self.git("switch", branch)

    def look_at_a_branch(self, who):
        self.switch(who)
        self.git("switch", "-")

    def stash(self, who):
        self.git("stash", "--include-untracked")

    def enter_a_worktree(self, who):
        if len(self.checkouts) < 3:
            tree = self.root.parent / f"tree{len(self.checkouts)}"
            self.git("worktree", "add", "-b", tree.name, str(tree))
            self.here = tree
            self.checkouts.append(tree)

    def act(self, who):
        actions = [self.edit] * 6 + [self.erase, self.save, self.amend, self.merge, self.rebase]
        actions += [self.pull_under_a_stash, self.switch, self.look_at_a_branch, self.stash]
        actions += [self.enter_a_worktree] if who == "agent" else []
        action = self.random.choice(actions)
        self.log.append(f"# {who}: {action.__name__}")
        action(who)


class Session:
    """Sends a host's events, and keeps the lines that went to a review."""

    def __init__(self, desk, name):
        self.desk, self.name = desk, f"{desk.root}-{name}"
        self.added, self.removed, self.told = Counter(), Counter(), ""
        self.transcript = desk.root.parent / f"{name}.jsonl"
        self.transcript.touch()

    async def review(self, job):
        olds = await job.checkout.store.contents([e or "" for e in job.old.values()])
        for name, content in zip(job.old, olds, strict=True):
            old, new = Counter(content.decode().splitlines()), Counter(lines_in(job.folder / name))
            self.added += new - old
            self.removed += old - new
        return Relay("discussion", [], "P0 or P1", True, None, [])

    def event(self, name, **fields):
        self.desk.log.append(f"## {self.transcript.stem}: {name} {fields}")
        event = {"hook_event_name": name, "session_id": self.name, "cwd": str(self.desk.here)}
        event |= {"transcript_path": str(self.transcript), **fields}
        answer = asyncio.run(Hook(CLAUDE, event, HookOptions(), self.review).answer())
        self.told += answer.get("systemMessage", "")
        self.desk.log.append(answer.get("systemMessage", ""))

    def says(self, **block):
        with self.transcript.open("a") as file:
            print(json.dumps({"type": "assistant", "message": {"content": [block]}}), file=file)

    def prompt(self, text="Go."):
        self.event("UserPromptSubmit", prompt=text, prompt_id=str(uuid.uuid4()))

    def work(self):
        self.says(type="tool_use", name="Bash", input={})
        for _ in range(self.desk.random.randint(0, 3)):
            self.desk.act("agent")

    def stop(self, **fields):
        self.says(type="text", text="Done.")
        self.event("Stop", last_assistant_message="Done.", **fields)


def lines_in(file):
    return file.read_text().splitlines() if file.exists() else []


def put_lines(file, lines):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))


def one_prompt(session, chat):
    """From a prompt to the stop that ends its work. `chat` is a session that only talks."""
    ending = session.desk.random.choice(["stop", "stop", "interrupt", "background", "beside"])
    session.prompt()
    if ending == "beside":
        chat.prompt()
    session.work()
    if ending == "interrupt":
        session.prompt("Go on.")
        session.work()
    elif ending == "background":
        session.stop(background_tasks=[{"id": "1"}])
        session.work()
        session.prompt("<task-notification>Done.")
    elif ending == "beside":
        chat.stop()
    session.stop()


@pytest.mark.parametrize("seed", SEEDS)
def test_each_line_of_the_agents_is_reviewed_once_and_no_other_line_is(tmp_path, seed):
    desk = Desk(tmp_path, seed)
    session, chat = Session(desk, "working"), Session(desk, "chatting")
    for _ in range(5):
        for _ in range(desk.random.randint(0, 2)):
            desk.act("user")
        session.told, earlier = "", set(desk.written)
        one_prompt(session, chat)
        print("\n".join(filter(None, desk.log)))
        desk.log = []

        for line in desk.revived:
            session.added[line] = min(session.added[line], 1)
        assert set(session.added) - desk.written - desk.revived == set(), "another's line"
        assert set(session.removed) - desk.erased - desk.written == set(), "another's removal"
        assert [line for line, count in session.added.items() if count > 1] == []
        assert not chat.added
        assert "Another session" not in session.told
        missed = desk.written - earlier - desk.erased - set(session.added)
        assert missed & desk.lines() == set(), "a line in the checkout was not reviewed"
        if missed & desk.lines_put_aside():
            assert PUT_ASIDE in session.told


def test_the_agents_stash_is_reviewed_when_it_comes_back(tmp_path):
    desk = Desk(tmp_path, 0)
    session = Session(desk, "working")
    session.prompt()
    desk.edit("agent")
    desk.stash("agent")
    session.says(type="tool_use", name="Bash", input={})
    session.stop()
    assert PUT_ASIDE in session.told
    session.prompt()
    desk.git("stash", "pop")
    session.says(type="tool_use", name="Bash", input={})
    session.stop()
    assert set(session.added) == desk.written


def test_two_sessions_that_edit_each_get_their_own_files(tmp_path):
    desk = Desk(tmp_path, 0)
    sessions = {name: Session(desk, name) for name in ("a.txt", "b.txt")}
    for session in sessions.values():
        session.prompt()
    for name, session in sessions.items():
        desk.add_line(name, desk.root / name)
        session.says(type="tool_use", name="Edit", input={"file_path": str(desk.root / name)})
    for name, session in sessions.items():
        session.stop()
        assert [line.split()[0] for line in session.added] == [name]


def test_an_edit_during_an_interrupt_is_said_to_be_of_unknown_origin(tmp_path):
    desk = Desk(tmp_path, 0)
    session = Session(desk, "working")
    session.prompt()
    desk.edit("user")
    session.prompt()
    session.says(type="tool_use", name="Bash", input={})
    session.stop()
    assert "Edits of yours during an interrupt" in session.told


def test_the_agents_edit_in_a_submodule_is_reviewed_and_an_update_of_it_is_not(tmp_path):
    desk = Desk(tmp_path, 0)
    desk.git("-c", "protocol.file.allow=always", "submodule", "add", "../origin", "library")
    desk.commit()
    session = Session(desk, "working")
    session.prompt()
    desk.colleague_pushes()
    desk.git("pull", cwd=desk.root / "library")
    desk.add_line("agent", desk.root / "library/a.txt")
    session.says(type="tool_use", name="Bash", input={})
    session.stop()
    assert set(session.added) == desk.written
