"""What a caller wants reviewed, and what that is in the repository now."""

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE


class Target(Value):
    """At most one of the first four is set. With none, it is the uncommitted changes."""

    base: str | None = None
    commit: str | None = None
    staged: bool = False
    range: str | None = None
    paths: list[str] = []
    instructions: str | None = None

    @property
    def names_a_change(self) -> bool:
        return bool(self.base or self.commit or self.staged or self.range)

    @property
    def title(self) -> str:
        if self.base:
            return f"Review against {self.base}"
        if self.commit or self.range:
            return f"Review of commit {self.commit}" if self.commit else f"Review of {self.range}"
        if self.staged:
            return "Review: staged changes"
        return f"Review: {self.instructions or 'uncommitted changes'}"

    def after(self, earlier: "Target") -> "Target":
        """What a further round leaves out stays as it was."""
        change = self if self.names_a_change else earlier
        paths = self.paths or change.paths
        instructions = self.instructions or earlier.instructions
        return change.but(paths=paths, instructions=instructions)


class Change(Value):
    """Paths are relative to the project, which may be a folder inside the repository."""

    old: str  # A commit, or the empty tree.
    new: str  # A commit, INDEX or WORKING_TREE.
    root: str
    file_count: int
    files: dict[str, str]  # The first of them: git's letter, and a digest of the new content.


def diff_sides(old: str, new: str) -> list[str]:
    """Two states as `git diff` takes them."""
    return {WORKING_TREE: [old], INDEX: ["--cached", old]}.get(new, [old, new])
