"""All that Codex may see in one project, as one value. The profile is derived from it."""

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
    project: Path
    root: Path  # Of its repository, or else the project itself.
    policy: Policy
    scope: Scope
    hidden: frozenset[Path]  # Resolved, and none inside another.
    rules: tuple[Rule, ...]  # The user's own, which also hold for files that are yet to appear.
    watched: tuple[Rule, ...]  # Their wildcards, cut to what the sandbox can take.
    allowed: tuple[Path, ...]
    needed: tuple[Path, ...]  # Toolchains and git's folders, as they are spelled.
    variables: dict[str, str]
    project_files: ProjectFiles = field(compare=False)
    finder: HiddenFinder = field(compare=False)  # Tells what is hidden at a later moment.
    folders: tuple[Path, ...] = ()  # Those that the caller has named.
    checkouts: tuple[Path, ...] = ()  # The repositories in all that Codex can read.
    committed: frozenset[Path] = frozenset()  # Named like secrets, but in HEAD.
    # Settings files with a credential. Only the user's own tests can read the first kind.
    private_settings: frozenset[Path] = frozenset()
    masked_settings: frozenset[Path] = frozenset()
    is_for_users_tests: bool = False
    linked: frozenset[tuple[int, int]] = frozenset()  # Hidden files that have hard links.
    warnings: tuple[str, ...] = ()
    withheld: tuple[str, ...] = field(default=(), compare=False)  # Variables that could be passed.
    unmatched: tuple[str, ...] = field(default=(), compare=False)

    def for_users_tests(self) -> "ReadAccess":
        """The wider view of the user's own test command, whose output Codex never gets."""
        return replace(
            self,
            scope="disk" if self.scope == "named" else self.scope,
            private_settings=frozenset(),
            is_for_users_tests=True,
        )

    def with_hidden(self, now: Hidden) -> "ReadAccess":
        """This access after a later search. What was hidden before stays hidden."""
        return replace(
            self,
            hidden=frozenset(outermost(self.hidden | now.paths)),
            linked=self.linked | now.linked,
            committed=now.committed,
            checkouts=now.checkouts,
        )

    def hides(self, path: Path) -> bool:
        """Whether a path is hidden, as it is given or as it resolves."""
        real = Path(os.path.realpath(path))
        names = {str(normalised(path)), str(real), *map(str, other_paths([real]))}
        return any(map(self.hides_name, names)) or identity(real) in self.linked

    def hides_name(self, path: str) -> bool:
        """Whether this absolute name is hidden. It looks at no file, so it suits a long list."""
        return folded(f"{path}/").startswith(self._prefixes) or any(
            rule.covers(path) for rule in self.rules
        )

    def hides_file(self, name: str) -> bool:
        """Whether a file's content is hidden in every commit. `name` is from the root."""
        return self.hides_version(f"{self.root}/{name}")

    def hides_version(self, path: str) -> bool:
        """As `hides_name`, and also for a secret that only git still has."""
        if self.hides_name(path):
            return True
        if self.is_for_users_tests or not is_secret_path(path):
            return False
        return Path(path) not in self.committed and Path(path) not in self.allowed

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(folded(os.path.join(path, "")) for path in self.hidden)

    def is_near(self, path: Path) -> bool:
        """Whether a path is in the repository, or in one that the user or the caller has named."""
        real = Path(os.path.realpath(path))
        return any(map(real.is_relative_to, (self.root, *self.allowed, *self.folders)))

    def is_in_scope(self, path: Path) -> bool:
        """Whether commands can reach a path, unless it is hidden."""
        # A link outside the scope is not there for a command, wherever it points.
        place = Path(os.path.realpath(path.parent), path.name)
        is_there = self._is_granted(path) or self._is_granted(place)
        return is_there and self._is_granted(Path(os.path.realpath(path)))

    def _is_granted(self, path: Path) -> bool:
        if self.scope == "disk" or is_in_system(path):
            return True
        grants = (self.root, *self.allowed, *self.folders, *self.needed)
        return any(map(path.is_relative_to, grants))

    @property
    def scope_advice(self) -> str:
        if self.scope == "project":
            return "The user can add them with --allow-read"
        return "Attach them with `files`, or name their folder with `folders` (--folder)"

    def may_send(self, path: Path) -> bool:
        """Whether we may send a file that we read ourselves, outside the sandbox."""
        return (self.scope == "disk" or self.is_near(path)) and self._is_public(path)

    def may_attach(self, path: Path) -> bool:
        """As `may_send`, for a file that the caller has named."""
        if self.is_near(path):
            return self._is_public(path)
        # The caller has named the link, and anyone may have aimed it.
        is_a_link_out = normalised(path).is_relative_to(self.root)
        if self.scope == "project" or (self.scope == "named" and is_a_link_out):
            return False
        is_secret = is_secret_path(str(path)) or is_secret_path(os.path.realpath(path))
        return self._is_public(path) and not is_secret

    def _is_public(self, path: Path) -> bool:
        # The sandbox has its own /proc. Ours holds every variable of this user's processes.
        return not self.hides(path) and not os.path.realpath(path).startswith("/proc/")
