"""Runs git outside any sandbox, so with every way to start another program taken away.

Pass DIFF_FLAGS to whatever compares files, and `--ignore-submodules` to `status`.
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

# In a dirty submodule git would start another git, under the submodule's own config.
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
    "core.splitIndex": "false",  # Its shared part would be written into the user's repository.
    "core.protectHFS": "false",  # Or git would pass over some names in silence.
    "core.protectNTFS": "false",
    "index.sparse": "false",
    "diff.autoRefreshIndex": "false",  # That writes the index, even without optional locks.
    "log.showSignature": "false",
    "submodule.recurse": "false",
}
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # For a git too old for the line above.
    "GIT_DEFAULT_REF_FORMAT": "files",  # We write the refs of our own git folders as files.
    "LC_ALL": "C",
}
OLDEST_GIT = (2, 32)  # GIT_CONFIG_COUNT came in 2.31, and GIT_CONFIG_GLOBAL in 2.32.
_safe_on_path: set[str] = set()  # The values of PATH whose git has been found new enough.
_INHERITED = ("GIT_CONFIG_", "GIT_EXEC_PATH")


@dataclass(frozen=True)
class Git:
    root: Path
    filters: tuple[str, ...] = ()  # Those that are configured, and so must be switched off.
    variables: Mapping[str, str] = field(default_factory=dict)  # They win over all others.

    @classmethod
    async def at(cls, root: Path, **variables: str) -> Self:
        keys = await cls(root, variables=variables).paths("config", "--list", "--name-only", "-z")
        return cls.with_config(root, keys, variables)

    @classmethod
    def with_config(cls, root: Path, keys: Iterable[str], variables: Mapping[str, str]) -> Self:
        names = (key[7:].rpartition(".")[0] for key in keys if key.startswith("filter."))
        return cls(root, tuple(dict.fromkeys(names)), variables)

    def with_variables(self, **variables: str | Path) -> Self:
        return replace(
            self, variables={**self.variables, **{k: str(v) for k, v in variables.items()}}
        )

    def without_filters(self) -> dict[str, str]:
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        return {f"filter.{name}.{key}": off[key] for name in self.filters for key in off}

    async def run(
        self, *words: str, stdin: bytes = b"", seconds: float | None = None, max_bytes: int = 2**31
    ) -> Finished:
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
        done = await self.run(*words, stdin=stdin)
        if done.status != 0:
            raise failure_of(words[0], done)
        return done.output

    async def text(self, *words: str, stdin: bytes = b"") -> str:
        return os.fsdecode(await self.output(*words, stdin=stdin)).strip()

    async def paths(self, *words: str, stdin: bytes = b"") -> list[str]:
        """The fields of an output that `-z` has separated."""
        return os.fsdecode(await self.output(*words, stdin=stdin)).split("\0")[:-1]

    async def commit(self, name: str) -> str | None:
        """The id of the commit with this name."""
        if name.startswith("-") or not name.isprintable():
            return None
        done = await self.run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        is_no_commit = b"dereferences to" in done.errors
        if done.status is None or (done.status != 0 and done.errors.strip() and not is_no_commit):
            raise failure_of("rev-parse", done)
        found = done.output.decode().strip()
        return found if done.status == 0 and found.isalnum() else None

    async def submodules(self) -> list[str]:
        """The paths of the submodules that are checked out."""
        if not (self.root / ".gitmodules").exists():
            return []
        entries = await self.paths("ls-files", "--stage", "-z")
        names = {entry.split("\t", 1)[1] for entry in entries if entry.startswith(SUBMODULE_MODE)}
        return sorted(n for n in names if root_of((self.root / n).resolve()) == self.root / n)

    async def empty_tree(self) -> str:
        """The id of the tree with no files, which a first commit is compared with."""
        return await self.text("hash-object", "-t", "tree", "--stdin")

    async def required_commit(self, name: str) -> str:
        commit = await self.commit(name)
        if commit:
            return commit
        remote = await self.remote_branch(name)
        advice = f"Give {remote}." if remote else "Check the name, or fetch it."
        raise invalid(f"Git knows no branch or commit {name!r} here. {advice}")

    async def remote_branch(self, name: str) -> str | None:
        """A remote's branch of this name, such as origin/main for main."""
        names = await self.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes")
        return next((each for each in names.split() if each.partition("/")[2] == name), None)

    def _environment(self) -> dict[str, str]:
        env = {
            name: value
            for name, value in os.environ.items()
            # GIT_CONFIG_PARAMETERS, which a hook inherits, would win over our settings.
            if not name.startswith("GIT_")
            or (name.startswith(_INHERITED) and name != "GIT_CONFIG_PARAMETERS")
        }
        count = env.get("GIT_CONFIG_COUNT", "").strip()
        users_settings = int(count) if count.isdecimal() else 0
        env |= config_variables(_SETTINGS | self.without_filters(), users_settings)
        env["GIT_CEILING_DIRECTORIES"] = os.path.expanduser("~")  # As in `root_of`.
        if (self.root / ".git").exists():
            env["GIT_WORK_TREE"] = str(self.root)  # Or core.worktree could name any folder.
        return {**env, **_VARIABLES, **hook_index(self.root), **self.variables}


async def require_safe_git() -> None:
    """Refuses a git that would ignore our settings, and so run a repository's filters."""
    path = os.environ.get("PATH", "")
    if path in _safe_on_path:
        return
    try:
        done = await run_program(
            ["git", "version"], cwd=Path("/"), env=os.environ, seconds=timing.GIT
        )
    except FileNotFoundError:
        return  # Nothing can run then. Whatever needs git says so.
    version = re.search(r"(\d+)\.(\d+)\S*", os.fsdecode(done.output))
    if version and (int(version[1]), int(version[2])) < OLDEST_GIT:
        raise DiscussionError(
            "ISOLATION_FAILED",
            f"git {version[0]} is too old to be kept from running a repository's filters, so "
            f"nothing ran. Update it to {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later.",
        )
    _safe_on_path.add(path)


def config_variables(settings: Mapping[str, str], first: int = 0) -> dict[str, str]:
    """Git's settings as variables. Unlike `-c`, these take a name with "=" in it."""
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def zero_ended(fields: Iterable[str]) -> bytes:
    """Input for a command that is given `-z`."""
    return os.fsencode("".join(f"{each}\0" for each in fields))


def literal(path: object, magic: str = "") -> str:
    """A pathspec in which no character is special."""
    return f":(literal{magic}){path}"


def failure_of(action: str, done: Finished) -> DiscussionError:
    if done.status is None:
        return git_failed(f"`git {action}` took too long. Run it once by hand, and try again.")
    said = one_line(done.errors.decode(errors="replace"), 500).rstrip(".")
    return git_failed(f"`git {action}` said: {said}. Fix that, and try again.")


def git_failed(cause: str) -> DiscussionError:
    return DiscussionError("INVALID_ARGUMENT", f"Git failed. {cause}", kind="gitFailed")
