"""What a caller wants reviewed, and how."""

from collections.abc import Sequence
from dataclasses import dataclass

from codex_discussion_mcp.codex.values import Value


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
        """The target of a further round, in which what is left out stays as it was."""
        change = self if self.names_a_change else earlier
        paths = self.paths or change.paths
        instructions = self.instructions or earlier.instructions
        return change.but(paths=paths, instructions=instructions)


class Options(Value):
    """How it is reviewed. In a further round, None leaves an option as it was."""

    prove: bool | None = None
    panel: list[str] | None = None
    verify: bool | None = None

    def after(self, earlier: "Options") -> "Options":
        return earlier.but(**{name: value for name, value in self if value is not None})


@dataclass(frozen=True)
class ReviewRequest:
    target: Target
    options: Options
    dismiss: Sequence[str] = ()
