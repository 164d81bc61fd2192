"""What a caller wants reviewed, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.values import Value

NOTHING_TO_SEND = "Nothing was reviewed, because none of the changed files is sent to Codex"

OWN_WORK_TITLE = "Review of the agent's work"


@dataclass(frozen=True, kw_only=True)
class Target(Value):
    """At most one of the first four is set. With none, it is the uncommitted changes."""

    base: str | None = None
    commit: str | None = None
    staged: bool = False
    range: str | None = None
    paths: list[str] = field(default_factory=list)
    instructions: str | None = None
    is_plan: bool = False  # Then none of the first five is set.
    plan_file: str | None = None
    is_own_work: bool = False  # See `OwnWork`.
    task: str | None = None  # What the change or the plan is meant to do.

    @property
    def names_a_change(self) -> bool:
        return bool(self.base or self.commit or self.staged or self.range)

    @property
    def is_open(self) -> bool:
        """Whether the caller's words say what to review, and no change does."""
        return bool(self.instructions) and not (self.names_a_change or self.is_plan)

    @property
    def title(self) -> str:
        if self.is_plan:
            return "Review of a plan"
        if self.is_own_work:
            return OWN_WORK_TITLE
        if self.base:
            return f"Review against {self.base}"
        if self.commit or self.range:
            return f"Review of commit {self.commit}" if self.commit else f"Review of {self.range}"
        if self.staged:
            return "Review: staged changes"
        return f"Review: {self.instructions or 'uncommitted changes'}"

    def after(self, earlier: "Target") -> "Target":
        """The target of a further round, in which what is left out stays as it was."""
        names_a_subject = self.names_a_change or self.paths or self.is_plan
        if names_a_subject and self.is_plan != earlier.is_plan:
            kind = "a plan" if earlier.is_plan else "a change"
            raise invalid(
                f"This discussion reviews {kind}. To begin another, do not name a discussion."
            )
        if self.is_own_work:
            return self
        change = self if self.names_a_change or self.is_plan else earlier
        paths = self.paths or change.paths
        instructions = self.instructions or earlier.instructions
        return replace(
            change,
            paths=paths,
            instructions=instructions,
            task=self.task or earlier.task,
            is_own_work=False,
        )


@dataclass(frozen=True, kw_only=True)
class Options(Value):
    """How it is reviewed. In a further round, None leaves an option as it was."""

    prove: bool | None = None
    panel: list[str] | None = None
    verify: bool | None = None
    run_tests: bool | None = None
    test_command: str | None = None  # The caller's own.

    def after(self, earlier: "Options") -> "Options":
        options = Options(
            prove=earlier.prove if self.prove is None else self.prove,
            panel=earlier.panel if self.panel is None else self.panel,
            verify=earlier.verify if self.verify is None else self.verify,
            run_tests=earlier.run_tests if self.run_tests is None else self.run_tests,
            test_command=self.test_command or earlier.test_command,
        )
        if self.run_tests is False:
            return replace(options, test_command=None)
        return replace(options, run_tests=True) if self.test_command else options


@dataclass(frozen=True)
class OwnWork:
    """The agent's edits, as the stop hook has worked them out. All other files count as old."""

    git_folder: Path  # It has the content of those old entries that the repository lacks.
    old: Mapping[str, str | None]  # Each edited file's entry without the edits.
    new: Mapping[str, str | None]  # The same with them. The file may have been edited since.
    read_at: int
    old_for_tests: Mapping[str, str | None]  # Without any edit of the agent's in its session.


@dataclass(frozen=True)
class ReviewRequest:
    target: Target
    options: Options
    dismiss: Sequence[str] = ()
    plan: str | None = None
    task_file: str | None = None  # It is read under the policy, like any file that is sent.
    own_work: OwnWork | None = None
    findings_from: str | None = None  # A discussion whose findings a new one takes over.
    ids_after: int = 0  # New findings get higher numbers than this one.
