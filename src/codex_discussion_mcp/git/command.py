"""Runs git without letting a repository's config start other programs.

These calls run outside any sandbox, so hooks, filters, the file system monitor and network access
are all switched off. Callers have to do the rest: pass DIFF_FLAGS to every command that compares
files, and `--ignore-submodules` to `git status`.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.layout import hook_index, root_of
from codex_discussion_mcp.supervisor.program import Finished, run_program
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.wire import one_line

# These flags switch off external diff programs and fix the output's format. Without the last one,
# git would start another git in each dirty submodule, under that submodule's own config.
DIFF_FLAGS = (
    *("--no-ext-diff", "--no-textconv", "--no-renames", "--no-color", "--no-relative"),
    *("--submodule=short", "--ignore-submodules=dirty"),
)
SUBMODULE_MODE = "160000"
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "core.safecrlf": "false",
    # The shared part of a split index would be written into the user's repository.
    "core.splitIndex": "false",
    # With these two protections on, git would silently skip some file names.
    "core.protectHFS": "false",
    "core.protectNTFS": "false",
    "index.sparse": "false",
    # A refresh writes the user's index, even with GIT_OPTIONAL_LOCKS=0.
    "diff.autoRefreshIndex": "false",
    "log.showSignature": "false",
    "submodule.recurse": "false",
}
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # Stops fetches in a git that predates GIT_NO_LAZY_FETCH.
    "GIT_DEFAULT_REF_FORMAT": "files",  # We write the refs of our own git folders as files.
    "LC_ALL": "C",
}
OLDEST_GIT = (2, 32)  # GIT_CONFIG_COUNT came in 2.31, and GIT_CONFIG_GLOBAL in 2.32.
_checked_search_paths: set[str] = set()  # The values of PATH whose git passed the version check.
_INHERITED_PREFIXES = ("GIT_CONFIG_", "GIT_EXEC_PATH")


@dataclass(frozen=True)
class Git:
    """Runs git commands in the folder `root`.

    To run a command that reads working files, create the instance with `at` or `with_config`.
    The plain constructor does not know which filters to switch off.
    """

    root: Path
    filters: tuple[str, ...] = ()  # The names of the configured filters, which are switched off.
    # Environment variables for git, which override those from any other source.
    variables: Mapping[str, str] = field(default_factory=dict)
    is_known_to_use_sha1: bool = False  # True if the config was read, and names no other hash.

    @classmethod
    async def at(cls, root: Path, **variables: str) -> Self:
        """Read the config at `root`, and return a `Git` that switches its filters off."""
        keys = await cls(root, variables=variables).paths("config", "--list", "--name-only", "-z")
        return cls.with_config(root, keys, variables)

    @classmethod
    def with_config(cls, root: Path, keys: Iterable[str], variables: Mapping[str, str]) -> Self:
        """Return a `Git` that switches off each filter that the config `keys` mention."""
        names = []
        uses_sha1 = True
        for key in keys:
            if key.lower() == "extensions.objectformat":
                uses_sha1 = False
            if key.startswith("filter."):  # For example, "filter.lfs.clean".
                name, _, _ = key.removeprefix("filter.").rpartition(".")
                names.append(name)
        return cls(root, tuple(dict.fromkeys(names)), variables, uses_sha1)

    def with_variables(self, **variables: str | Path) -> Self:
        added = {name: str(value) for name, value in variables.items()}
        return replace(self, variables={**self.variables, **added})

    def without_filters(self) -> dict[str, str]:
        """Return the git settings that switch off every configured filter."""
        switched_off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        settings = {}
        for name in self.filters:
            for key, value in switched_off.items():
                settings[f"filter.{name}.{key}"] = value
        return settings

    async def run(
        self, *words: str, stdin: bytes = b"", seconds: float | None = None, max_bytes: int = 2**31
    ) -> Finished:
        """Run git with the arguments `words`. A failure or a timeout is returned, not raised."""
        await require_safe_git()
        try:
            return await run_program(
                ["git", "-C", str(self.root), "--no-pager", *words],
                cwd=Path("/"),  # A relative LD_LIBRARY_PATH must not lead into the project.
                env=self._environment(),
                seconds=seconds or timing.GIT,
                stdin=stdin,
                max_bytes=max_bytes,
            )
        except FileNotFoundError as error:
            raise git_failed(
                f"It cannot be run ({error}). Install it, or put it on PATH."
            ) from None

    async def output(self, *words: str, stdin: bytes = b"") -> bytes:
        """Run git and return its stdout. Raise DiscussionError if it fails."""
        done = await self.run(*words, stdin=stdin)
        if done.status != 0:
            raise failure_of(words[0], done)
        return done.output

    async def text(self, *words: str, stdin: bytes = b"") -> str:
        """Run git and return its stdout as stripped text. Raise DiscussionError if it fails."""
        return os.fsdecode(await self.output(*words, stdin=stdin)).strip()

    async def paths(self, *words: str, stdin: bytes = b"") -> list[str]:
        """Run a git command that has `-z`, and return the NUL-terminated fields of its output."""
        return os.fsdecode(await self.output(*words, stdin=stdin)).split("\0")[:-1]

    async def commit(self, name: str) -> str | None:
        """Return the id of the commit that `name` refers to, or None if there is no such commit."""
        if name.startswith("-") or not name.isprintable():
            return None
        done = await self.run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        if done.status is None:
            raise failure_of("rev-parse", done)
        if done.status != 0:
            is_unknown_name = not done.errors.strip()
            is_other_object = b"dereferences to" in done.errors  # The name of a tree or a blob.
            if is_unknown_name or is_other_object:
                return None
            raise failure_of("rev-parse", done)
        commit = done.output.decode().strip()
        return commit if commit.isalnum() else None

    async def submodules(self) -> list[str]:
        """Return the relative paths of the submodules that are checked out."""
        if not (self.root / ".gitmodules").exists():
            return []
        entries = await self.paths("ls-files", "--stage", "-z")
        names = {entry.split("\t", 1)[1] for entry in entries if entry.startswith(SUBMODULE_MODE)}
        checked_out = []
        for name in names:
            folder = self.root / name
            if root_of(folder.resolve()) == folder:
                checked_out.append(name)
        return sorted(checked_out)

    async def empty_tree(self) -> str:
        """Return the id of the tree with no files, which a first commit is compared with."""
        return await self.text("hash-object", "-t", "tree", "--stdin")

    async def required_commit(self, name: str) -> str:
        """Return the id of the commit `name`. Raise INVALID_ARGUMENT if there is none."""
        commit = await self.commit(name)
        if commit:
            return commit
        remote = await self.remote_branch(name)
        advice = f"Give {remote}." if remote else "Check the name, or fetch it."
        raise invalid(f"Git knows no branch or commit {name!r} here. {advice}")

    async def remote_branch(self, name: str) -> str | None:
        """Return a remote's branch of this name, such as origin/main for main, or None."""
        branches = await self.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes")
        for branch in branches.split():
            if branch.partition("/")[2] == name:
                return branch
        return None

    def _environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if _is_inherited(name)}
        # Our settings are numbered after any that the user has set through the environment.
        count = env.get("GIT_CONFIG_COUNT", "").strip()
        users_count = int(count) if count.isdecimal() else 0
        env |= config_variables(_SETTINGS | self.without_filters(), users_count)
        # Like `root_of`, git must not treat a repository of dotfiles as the project's.
        env["GIT_CEILING_DIRECTORIES"] = os.path.expanduser("~")
        if (self.root / ".git").exists():
            # Without this, the repository's core.worktree could point git at any folder.
            env["GIT_WORK_TREE"] = str(self.root)
        return {**env, **_VARIABLES, **hook_index(self.root), **self.variables}


def _is_inherited(variable: str) -> bool:
    """Return whether git gets this variable from our own environment."""
    if variable == "GIT_CONFIG_PARAMETERS":
        return False  # A git hook inherits this variable, which would override our settings.
    return not variable.startswith("GIT_") or variable.startswith(_INHERITED_PREFIXES)


async def require_safe_git() -> None:
    """Raise ISOLATION_FAILED if the git on PATH is too old.

    An old git would ignore the settings in our variables, and so run a repository's filters.
    """
    path = os.environ.get("PATH", "")
    if path in _checked_search_paths:
        return
    try:
        done = await run_program(
            ["git", "version"], cwd=Path("/"), env=os.environ, seconds=timing.GIT
        )
    except FileNotFoundError:
        return  # A missing git runs no filter. `Git.run` reports that it is missing.
    version = re.search(r"(\d+)\.(\d+)\S*", os.fsdecode(done.output))
    if version and (int(version[1]), int(version[2])) < OLDEST_GIT:
        raise DiscussionError(
            "ISOLATION_FAILED",
            f"git {version[0]} is too old: it could run programs that a repository configures, so "
            f"nothing ran. Update git to {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later.",
        )
    _checked_search_paths.add(path)


def config_variables(settings: Mapping[str, str], first: int = 0) -> dict[str, str]:
    """Return the environment variables that give git these settings, numbered from `first`.

    Unlike `git -c`, the variables can take a setting whose name contains "=".
    """
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def zero_ended(fields: Iterable[str]) -> bytes:
    """Encode the fields with a NUL after each, as git reads them with `-z`."""
    return os.fsencode("".join(f"{text}\0" for text in fields))


def literal(path: object, magic: str = "") -> str:
    """Return a pathspec with no wildcards. `magic` adds further keywords, such as ",exclude"."""
    return f":(literal{magic}){path}"


def failure_of(action: str, done: Finished) -> DiscussionError:
    """Return the error to raise for a `git <action>` that failed or timed out."""
    if done.status is None:
        return git_failed(f"`git {action}` took too long. Run it once by hand, and try again.")
    message = one_line(done.errors.decode(errors="replace"), 500).rstrip(".")
    return git_failed(f"`git {action}` said: {message}. Fix that, and try again.")


def git_failed(cause: str) -> DiscussionError:
    return DiscussionError("INVALID_ARGUMENT", f"Git failed. {cause}", kind="gitFailed")
