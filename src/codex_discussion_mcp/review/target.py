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
    """What to review: a git change, a plan, or whatever the instructions describe.

    At most one of `base`, `commit`, `staged` and `range` is set. If none is, the change is all
    that is uncommitted. A plan has none of those four, and no `paths`.
    """

    base: str | None = None  # Review everything since HEAD forked from this revision.
    commit: str | None = None
    staged: bool = False
    range: str | None = None  # Such as "main..topic".
    paths: list[str] = field(default_factory=list)  # Limits the review to these files and folders.
    instructions: str | None = None  # The caller's own words on what to look for.
    is_plan: bool = False
    plan_file: str | None = None
    is_own_work: bool = False  # The change is a coding agent's latest edits. See `OwnWork`.
    task: str | None = None  # What the change or the plan is meant to do.

    @property
    def names_a_change(self) -> bool:
        return bool(self.base or self.commit or self.staged or self.range)

    @property
    def is_open(self) -> bool:
        """Whether only the instructions say what to review, as in "review the login code"."""
        return bool(self.instructions) and not (self.names_a_change or self.is_plan)

    @property
    def title(self) -> str:
        if self.is_plan:
            return "Review of a plan"
        if self.is_own_work:
            return OWN_WORK_TITLE
        if self.base:
            return f"Review against {self.base}"
        if self.commit:
            return f"Review of commit {self.commit}"
        if self.range:
            return f"Review of {self.range}"
        if self.staged:
            return "Review: staged changes"
        return f"Review: {self.instructions or 'uncommitted changes'}"

    def after(self, earlier: "Target") -> "Target":
        """Return this target, with anything that it leaves out taken from the `earlier` round's.

        Raise INVALID_ARGUMENT if it switches from a plan to a change, or the other way round.
        """
        names_a_subject = self.names_a_change or self.paths or self.is_plan
        if names_a_subject and self.is_plan != earlier.is_plan:
            kind = "a plan" if earlier.is_plan else "a change"
            raise invalid(
                f"This discussion reviews {kind}, and cannot switch between plans and changes. "
                "To begin a new review, do not name a discussion."
            )
        if self.is_own_work:
            return self
        subject = self if self.names_a_change or self.is_plan else earlier
        paths = self.paths or subject.paths
        instructions = self.instructions or earlier.instructions
        return replace(
            subject,
            paths=paths,
            instructions=instructions,
            task=self.task or earlier.task,
            is_own_work=False,
        )


@dataclass(frozen=True, kw_only=True)
class Options(Value):
    """How to review. None means that the caller did not say, so an earlier round's value holds."""

    prove: bool | None = None  # Ask Codex to back its findings with a test and a fix.
    panel: list[str] | None = None  # Further models, each of which reviews the whole change too.
    verify: bool | None = None  # Have a fresh thread check each finding that is not proven.
    run_tests: bool | None = None  # Run the project's own tests.
    test_command: str | None = None  # The caller's command, in place of the configured one.

    def after(self, earlier: "Options") -> "Options":
        """Return these options, with any that are not set taken from the `earlier` round's.

        A test command turns the tests on. Turning the tests off drops the command.
        """
        options = Options(
            prove=earlier.prove if self.prove is None else self.prove,
            panel=earlier.panel if self.panel is None else self.panel,
            verify=earlier.verify if self.verify is None else self.verify,
            run_tests=earlier.run_tests if self.run_tests is None else self.run_tests,
            test_command=self.test_command or earlier.test_command,
        )
        if self.run_tests is False:
            return replace(options, test_command=None)
        if self.test_command:
            return replace(options, run_tests=True)
        return options


@dataclass(frozen=True)
class OwnWork:
    """A coding agent's unreviewed edits, as the stop hook has worked them out.

    Each mapping goes from an edited file's path to its git entry (mode and object id), or to None
    if the file is absent. All other files count as unchanged, even if they are not committed.
    """

    git_folder: Path  # The hook's object store, which has contents that the repository lacks.
    old: Mapping[str, str | None]  # The files without the unreviewed edits.
    new: Mapping[str, str | None]  # The files with the edits. They may have changed again since.
    read_at: int  # When the hook read the files, from `time.time_ns`.
    old_for_tests: Mapping[str, str | None]  # The files without any edit of the agent's session.


@dataclass(frozen=True)
class ReviewRequest:
    """Everything that the caller asks of one round."""

    target: Target
    options: Options
    dismiss: Sequence[str] = ()  # Findings to reject, such as "F1" or "F2: the reason".
    plan: str | None = None  # The text of the plan to review.
    task_file: str | None = None  # A file with the task. It is read only if the policy allows.
    own_work: OwnWork | None = None
    findings_from: str | None = None  # The id of another discussion whose findings are taken over.
    ids_after: int = 0  # New findings get higher numbers than this one.
