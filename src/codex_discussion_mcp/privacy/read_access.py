"""`ReadAccess`, the immutable value that says what Codex may see in one project.

`apply.py` builds it, and `profile.py` turns it into the sandbox's permissions. This server also
reads files itself, outside the sandbox, and checks them with the methods here before sending them.
"""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from codex_discussion_mcp.privacy.hiding import Hidden, HiddenFinder
from codex_discussion_mcp.privacy.patterns import Rule
from codex_discussion_mcp.privacy.policy import Policy, Scope
from codex_discussion_mcp.privacy.project import ProjectFiles
from codex_discussion_mcp.util.paths import folded, identity, normalised, other_paths, outermost
from codex_discussion_mcp.util.secret_names import is_secret_path
from codex_discussion_mcp.util.system import is_in_system


@dataclass(frozen=True)
class ReadAccess:
    """The paths and environment variables that Codex may see in a project.

    Two values are compared to tell whether a loaded thread's sandbox is still up to date.
    """

    project: Path  # The folder that Codex works in.
    root: Path  # The root of the project's git checkout, or the project itself outside git.
    policy: Policy
    scope: Scope
    hidden: frozenset[Path]  # The real paths that are hidden. None lies inside another.
    rules: tuple[Rule, ...]  # From `deny_read`. They also cover files that do not exist yet.
    watched: tuple[Rule, ...]  # The rules whose globs go to the sandbox, split to suit it.
    allowed: tuple[Path, ...]  # From `allow_read`.
    needed: tuple[Path, ...]  # Toolchains and git folders that commands need. Some are symlinks.
    variables: dict[str, str]  # The environment variables of commands.
    project_files: ProjectFiles = field(compare=False)
    finder: HiddenFinder = field(compare=False)  # Repeats the search for the paths to hide.
    folders: tuple[Path, ...] = ()  # The further folders that the caller has named.
    checkouts: tuple[Path, ...] = ()  # The git checkouts in the folders that Codex works in.
    committed: frozenset[Path] = frozenset()  # Files named like secrets, but committed and visible.
    # Settings files with a credential. They are hidden, except from the user's test command.
    private_settings: frozenset[Path] = frozenset()
    # Settings files with a credential that commands can read. The credential is masked in output.
    masked_settings: frozenset[Path] = frozenset()
    is_for_users_tests: bool = False  # Set by `for_users_tests`.
    # The device and inode of each hidden file that has hard links.
    linked: frozenset[tuple[int, int]] = frozenset()
    warnings: tuple[str, ...] = ()
    # The names of the user's variables that commands do not get, but that `pass_env` could pass.
    withheld: tuple[str, ...] = field(default=(), compare=False)
    # The `deny_read` patterns that match nothing on disk.
    unmatched: tuple[str, ...] = field(default=(), compare=False)

    def for_users_tests(self) -> "ReadAccess":
        """Return the wider access for the user's test command, whose output Codex never gets."""
        return replace(
            self,
            scope="disk" if self.scope == "named" else self.scope,
            private_settings=frozenset(),
            is_for_users_tests=True,
        )

    def with_hidden(self, now: Hidden) -> "ReadAccess":
        """Return this access, updated with a later search. What was hidden before stays hidden."""
        return replace(
            self,
            hidden=frozenset(outermost(self.hidden | now.paths)),
            linked=self.linked | now.linked,
            committed=now.committed,
            checkouts=now.checkouts,
        )

    def hides(self, path: Path) -> bool:
        """Return whether a path is hidden under any name: by symlink, hard link or bind mount."""
        real = Path(os.path.realpath(path))
        names = {str(normalised(path)), str(real), *map(str, other_paths([real]))}
        return any(map(self.hides_name, names)) or identity(real) in self.linked

    def hides_name(self, path: str) -> bool:
        """Return whether an absolute path is hidden, judging by its text alone.

        Unlike `hides`, this does not touch the disk, so it is fast enough for long lists.
        """
        if folded(f"{path}/").startswith(self._hidden_prefixes):
            return True
        return any(rule.covers(path) for rule in self.rules)

    def hides_versions_of(self, name: str) -> bool:
        """Return `hides_version` for a path that is relative to the repository's root."""
        return self.hides_version(f"{self.root}/{name}")

    def hides_version(self, path: str) -> bool:
        """Return whether the versions that git has of this absolute path are hidden.

        Beyond `hides_name`, this covers a secret file that exists only in git, such as a `.env`
        that was committed and later deleted.
        """
        if self.hides_name(path):
            return True
        if self.is_for_users_tests or not is_secret_path(path):
            return False
        return Path(path) not in self.committed and Path(path) not in self.allowed

    @cached_property
    def _hidden_prefixes(self) -> tuple[str, ...]:
        """The hidden paths, case-folded and each with a trailing slash."""
        return tuple(folded(os.path.join(path, "")) for path in self.hidden)

    def is_near(self, path: Path) -> bool:
        """Return whether a path resolves into the repository, `allow_read` or a named folder."""
        real = Path(os.path.realpath(path))
        return any(map(real.is_relative_to, (self.root, *self.allowed, *self.folders)))

    def is_in_scope(self, path: Path) -> bool:
        """Return whether commands can reach a path, leaving aside whether it is hidden."""
        # For a symlink, both the link itself and its target must be visible in the sandbox.
        location = Path(os.path.realpath(path.parent), path.name)
        if not (self._is_granted(path) or self._is_granted(location)):
            return False
        return self._is_granted(Path(os.path.realpath(path)))

    def _is_granted(self, path: Path) -> bool:
        """Return whether a path, taken literally, lies in what the sandbox makes readable."""
        if self.scope == "disk" or is_in_system(path):
            return True
        grants = (self.root, *self.allowed, *self.folders, *self.needed)
        return any(map(path.is_relative_to, grants))

    @property
    def scope_advice(self) -> str:
        """A sentence for a warning, on how to let Codex read files that are outside its scope."""
        if self.scope == "project":
            return "The user can add them with --allow-read"
        return "Attach them with `files`, or name their folder with `folders` (--folder)"

    def may_send(self, path: Path) -> bool:
        """Return whether this server may read a file, outside the sandbox, and send it to Codex."""
        if self.scope != "disk" and not self.is_near(path):
            return False
        return self._is_safe_to_send(path)

    def may_attach(self, path: Path) -> bool:
        """Return whether a file that the caller has named may be sent to Codex.

        Unlike with `may_send`, the file may lie anywhere, unless the scope is "project".
        """
        if self.is_near(path):
            return self._is_safe_to_send(path)
        if self.scope == "project":
            return False
        # A path in the repository that resolves outside it goes through a symlink. The caller has
        # named only that symlink, and anyone who can commit may have chosen its target.
        links_out_of_repository = normalised(path).is_relative_to(self.root)
        if self.scope == "named" and links_out_of_repository:
            return False
        is_secret = is_secret_path(str(path)) or is_secret_path(os.path.realpath(path))
        return self._is_safe_to_send(path) and not is_secret

    def _is_safe_to_send(self, path: Path) -> bool:
        # Outside the sandbox, /proc has the environment variables of all the user's processes.
        return not self.hides(path) and not os.path.realpath(path).startswith("/proc/")
