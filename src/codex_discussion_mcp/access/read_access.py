"""All that Codex may see in one project, as one value. The profile is derived from it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from codex_discussion_mcp.access.patterns import WILDCARD, Rule
from codex_discussion_mcp.access.policy import Policy
from codex_discussion_mcp.access.project import ProjectFiles
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.paths import folded, identity, other_paths
from codex_discussion_mcp.base.system import system
from codex_discussion_mcp.codex.launch import Version

FOLDER_GLOBS_SINCE = "0.169.0"


@dataclass(frozen=True)
class ReadAccess:
    project: Path
    root: Path  # Of its repository, or else the project itself.
    policy: Policy
    hidden: frozenset[Path]  # Resolved, and none inside another.
    rules: tuple[Rule, ...]  # The user's own, which also hold for files that are yet to appear.
    watched: tuple[Rule, ...]  # Their wildcards, cut to what the sandbox can take.
    allowed: tuple[Path, ...]
    needed: tuple[Path, ...]  # By commands, in the project scope.
    variables: dict[str, str]
    project_files: ProjectFiles = field(compare=False)
    linked: frozenset[tuple[int, int]] = frozenset()  # Hidden files that have hard links.
    warnings: tuple[str, ...] = ()
    withheld: tuple[str, ...] = field(default=(), compare=False)  # Variables that could be passed.
    unmatched: tuple[str, ...] = field(default=(), compare=False)

    def hides(self, path: Path) -> bool:
        """Whether a path is hidden, as it is given or as it resolves."""
        real = Path(os.path.realpath(path))
        names = {os.path.normpath(path), str(real), *map(str, other_paths([real]))}
        return any(map(self.hides_name, names)) or identity(real) in self.linked

    def hides_name(self, path: str) -> bool:
        """Whether this absolute name is hidden. It looks at no file, so it suits a long list."""
        return folded(f"{path}/").startswith(self._prefixes) or any(
            rule.covers(path) for rule in self.rules
        )

    def hides_file(self, name: str) -> bool:
        """As `hides_name`, for a path from the repository's root."""
        return self.hides_name(f"{self.root}/{name}")

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(folded(os.path.join(path, "")) for path in self.hidden)

    def is_near(self, path: Path) -> bool:
        """Whether a path is in the repository, or allowed by name."""
        return any(map(Path(os.path.realpath(path)).is_relative_to, (self.root, *self.allowed)))

    def may_send(self, path: Path) -> bool:
        """Whether we may send a file that we read ourselves, outside the sandbox."""
        in_scope = self.is_near(path) or not self.policy.narrowed("read_scope")
        # The sandbox has its own /proc. Ours holds every variable of this user's processes.
        return in_scope and not self.hides(path) and not os.path.realpath(path).startswith("/proc/")

    def filesystem(self, version: Version, also_readable: Sequence[Path] = ()) -> dict[str, str]:
        readable = [":root"]
        closed: tuple[str, ...] = ()
        if self.policy.narrowed("read_scope"):
            folders = (self.root, *self.allowed, *self.needed, *also_readable)
            readable = [":minimal", *(str(f) for f in folders if not self.hides_name(str(f)))]
            closed = system().open_temporary_folders  # A project in there keeps its own grant.
        grants = dict.fromkeys(closed, "deny") | dict.fromkeys(readable, "read")
        return grants | dict.fromkeys(self._denials(version), "deny")

    def _denials(self, version: Version) -> Iterator[str]:
        is_old = version.is_before(FOLDER_GLOBS_SINCE)
        for path in sorted(self.hidden):
            if not WILDCARD.search(str(path)):
                # The sandbox cannot hide a folder and also a file in it, so it gets all the files.
                by_file = is_old and any(rule.strays_into(path) for rule in self.watched)
                yield f"{path}/**" if by_file else str(path)
                continue
            # Codex takes this name for a glob, and a glob matches files only.
            if is_old and (path.is_dir() or WILDCARD.search(str(path.parent))):
                raise DiscussionError(
                    "ISOLATION_FAILED",
                    f"Codex {version.text} would not enforce the denial of {str(path)!r}, so "
                    f"nothing ran. Update it to {FOLDER_GLOBS_SINCE} or later.",
                )
            yield _escaped(path) + "/**" * path.is_dir()
        for rule in self.watched:
            # Without a wildcard Codex would take a piece for a plain path, and fail on a link.
            glob = "/".join(rule.glob)
            if WILDCARD.search(glob) or not (rule.folder / glob).is_symlink():
                yield f"{_escaped(rule.folder)}/{glob}"


def outermost(paths: set[Path]) -> set[Path]:
    return {path for path in paths if paths.isdisjoint(path.parents)}


def _escaped(path: Path) -> str:
    """A path as a glob. A folder named "app[2]" would otherwise match nothing."""
    return re.sub(r"[][*?{}]", r"[\g<0>]", str(path))
