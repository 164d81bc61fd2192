"""A real repository in which each line says who wrote it, as in "agent 17"."""

import random
import subprocess

from rig import GIT

FILES = ["a.txt", "b.txt", "sub/é c.txt"]
CONFLICT_MARKS = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")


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
        self.log.append(f"git {' '.join(words)}" if cwd != self.theirs else "")
        done = subprocess.run(
            [*GIT, "-c", "core.editor=true", *words],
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

    def lines(self, checkouts=None):
        files = [file for root in checkouts or self.checkouts for file in root.rglob("*.txt")]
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


def lines_in(file):
    return file.read_text().splitlines() if file.exists() else []


def put_lines(file, lines):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))
