"""The ledger, which tracks a review's findings across its rounds. No I/O.

Each finding gets an id, such as "F1", that is never reused. The finding is then in one of four
states:

- standing: still open;
- dismissed: rejected by the caller;
- withdrawn: taken back by Codex;
- resolved: fixed. Such a finding is not kept, and is known only by its id.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.review.evidence import SuiteResult
from codex_discussion_mcp.review.findings import (
    Finding,
    is_restated,
    is_same_defect,
    merge_findings,
)
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import one_line

# Matches "F1, F2: the reason". Group 1 has the ids, and group 2 the reason, which may be empty.
# The escapes are a full-width colon, an en dash and an em dash.
_DISMISSAL = re.compile(
    r"((?:F\d+\b[\s,]*)+)[\s:=\uff1a\u2013\u2014-]*(.*)", re.IGNORECASE | re.DOTALL
)

SAME_PLACE_LINES = 10  # How far from a dismissed finding the same defect may be reported.
IDS_PER_LOSS = 100  # How many ids are skipped when the store may have lost some findings.


@dataclass(frozen=True, kw_only=True)
class Dismissed(Finding):
    """A finding that the caller has rejected. It is kept so that a repeat can be recognised."""

    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Ledger(Value):
    """A review's findings, by id. A ledger is immutable, so each update returns a new one."""

    standing: dict[str, Finding] = field(default_factory=dict)
    dismissed: dict[str, Dismissed] = field(default_factory=dict)
    withdrawn: dict[str, str] = field(default_factory=dict)  # Codex's reason for each.
    issued: int = 0  # The highest number that was used for an id, or skipped.
    # The ranges of numbers that this ledger never used for an id. Both ends are included.
    skipped: list[tuple[int, int]] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        """Every id that this ledger has assigned, in order."""
        numbers = set(range(1, self.issued + 1))
        for first, last in self.skipped:
            numbers -= set(range(first, last + 1))
        return [f"F{number}" for number in sorted(numbers)]

    @property
    def resolved(self) -> list[str]:
        """The ids of the findings that were fixed."""
        unresolved = {*self.standing, *self.dismissed, *self.withdrawn}
        return [name for name in self.ids if name not in unresolved]

    @property
    def by_urgency(self) -> dict[str, Finding]:
        """The standing findings, the most urgent first, and the oldest first within a priority."""

        def urgency(name: str) -> tuple[int, int]:
            return self.standing[name].priority, int(name[1:])

        return {name: self.standing[name] for name in sorted(self.standing, key=urgency)}

    def dismissing(self, entries: Iterable[str]) -> "Ledger":
        """Return the ledger with the findings dismissed that `entries` name.

        An entry looks like "F1", "F1, F2" or "F2: the reason". An id that does not stand any more
        is ignored. Raise INVALID_ARGUMENT for a malformed entry, or an id that never existed.
        """
        standing = dict(self.standing)
        dismissed = dict(self.dismissed)
        for entry in filter(None, entries):
            parsed = _DISMISSAL.fullmatch(entry)
            if not parsed:
                raise self._no_such_finding(entry)
            for name in re.findall(r"F\d+", parsed[1].upper()):
                if name not in self.ids:
                    raise self._no_such_finding(name)
                if name in standing:
                    bare = replace(standing.pop(name), proof=None, replay=None, source={})
                    dismissed[name] = Dismissed(**vars(bare), reason=one_line(parsed[2], 1000))
        return replace(self, standing=standing, dismissed=dismissed)

    def adding(
        self, findings: Iterable[Finding], by_others: Collection[str] = ()
    ) -> tuple["Ledger", list[str]]:
        """Return the ledger with one thread's findings added, and the ids of those findings.

        A repeat of a standing finding takes its id, and a repeat of a dismissed one is dropped.
        `by_others` has the ids that other threads have already reported in this round.
        """
        standing = dict(self.standing)
        issued = self.issued
        reported: list[str] = []
        unmatched = dict(self.standing)  # Each standing finding can match only one new finding.
        by_others = set(by_others)
        ids_by_title = defaultdict(list)
        for old_id, old in self.standing.items():
            ids_by_title[old.path_and_title].append(old_id)
        for finding in findings:
            same_title_ids = ids_by_title[finding.path_and_title]
            name = _standing_id_of(finding, unmatched, same_title_ids, by_others)
            unmatched.pop(name or "", None)
            if name is None and self._is_dismissed(finding):
                continue
            if name is None:
                issued += 1
                name = f"F{issued}"
            elif standing[name].broken_command:
                # A model may not reword the server's own finding that the tests fail.
                finding = standing[name]
            elif name in by_others:
                finding = merge_findings(standing[name], finding)
            elif standing[name].is_proven or not finding.proof:
                finding = finding.with_proof_of(standing[name])
            standing[name] = replace(finding, id=name)
            reported.append(name)
        return replace(self, standing=standing, issued=issued), reported

    def about_tests(self, command: str) -> Finding | None:
        """Return the standing finding that says that this test command fails, if there is one."""
        for finding in self.standing.values():
            if finding.broken_command == command:
                return finding
        return None

    def broken_tests_to_report(
        self, tests: SuiteResult, cases: Mapping[str, list[str]]
    ) -> list[str] | None:
        """Return the names of the broken tests that no dismissal covers.

        None means that there is nothing to report: the tests are not broken, or all failures were
        dismissed. An empty list means a failure to report, for which the runner names no test.
        `cases` has the cases (sets of parameters) of each test that the change breaks.
        """
        if tests.status != "broken":
            return None
        dismissed = [old for old in self.dismissed.values() if old.broken_command == tests.command]
        if not tests.failed:
            is_excused = any(not old.failing_tests for old in dismissed)
            return None if is_excused else []
        excused_tests: set[str] = set()
        excused_cases: set[str] = set()
        for old in dismissed:
            excused_tests.update(old.failing_tests)
            excused_cases.update(old.failing_cases)
        names = []
        for name in tests.failed:
            if name not in excused_tests or not excused_cases.issuperset(cases.get(name, ())):
                names.append(name)
        return names or None

    def with_broken_tests(self, finding: Finding) -> "Ledger":
        """Return the ledger with the server's own finding that a test command fails.

        The finding replaces any standing one about the same command, and takes its id and path.
        """
        earlier = self.about_tests(finding.broken_command or "")
        if earlier:
            return self.updating(replace(finding, id=earlier.id, path=earlier.path))
        name = f"F{self.issued + 1}"
        standing = self.standing | {name: replace(finding, id=name)}
        return replace(self, standing=standing, issued=self.issued + 1)

    def after_tests(self, tests: SuiteResult) -> "Ledger":
        """Return the ledger without the dismissals of tests that this run has made obsolete.

        A dismissal covers a test only until it passes, so that a later failure is reported again.
        A dismissal that names no test lasts for one round.
        """
        dismissed = dict(self.dismissed)
        for name, old in self.dismissed.items():
            if old.broken_command == tests.command:
                still_failing = old.failing_tests
                if tests.status != "notRun":
                    still_failing = [test for test in still_failing if test in tests.failed]
                command = tests.command if still_failing else None
                dismissed[name] = replace(old, failing_tests=still_failing, broken_command=command)
        return replace(self, dismissed=dismissed)

    def after_a_loss(self) -> "Ledger":
        """Skip the next ids, which the caller may have seen on findings that the store lost."""
        return self.numbering_after(self.issued + IDS_PER_LOSS)

    def numbering_after(self, last: int) -> "Ledger":
        """Skip all numbers up to `last`, so that new findings get higher ids."""
        if last <= self.issued:
            return self
        return replace(self, issued=last, skipped=[*self.skipped, (self.issued + 1, last)])

    def updating(self, finding: Finding) -> "Ledger":
        """Return the ledger with `finding` in place of the standing finding with the same id."""
        assert finding.id in self.standing
        return replace(self, standing=self.standing | {finding.id: finding})

    def with_path(self, path: str) -> "Ledger":
        """Return the ledger with this path in every standing and dismissed finding."""
        standing = {name: replace(old, path=path) for name, old in self.standing.items()}
        dismissed = {name: replace(old, path=path) for name, old in self.dismissed.items()}
        return replace(self, standing=standing, dismissed=dismissed)

    def after_edits(self, diffs: Iterable[FileDiff], before: str | None, now: str) -> "Ledger":
        """Return the ledger with the findings' places updated for renamed files and moved lines.

        `diffs` lead from the state with the digest `before` to the one with the digest `now`.
        Only dismissed findings have their lines moved. A standing finding gets its new lines when
        a reviewer reports it again.
        """
        by_old_name = {diff.old_name or diff.name: diff for diff in diffs}
        standing = dict(self.standing)
        dismissed = dict(self.dismissed)
        for name, finding in self.standing.items():
            if finding.path in by_old_name:
                standing[name] = replace(finding, path=by_old_name[finding.path].name)
        for name, old in self.dismissed.items():
            diff = by_old_name.get(old.path, FileDiff(old.path, ""))
            dismissed[name] = replace(old, path=diff.name)
            if old.state == before and old.start_line:
                start = diff.line_now(old.start_line)
                end = diff.line_now(old.end_line)
                dismissed[name] = replace(
                    old, path=diff.name, start_line=start, end_line=end, state=now
                )
        return replace(self, standing=standing, dismissed=dismissed)

    def settling(self, resolved: Iterable[str], withdrawn: Mapping[str, str]) -> "Ledger":
        """Return the ledger with these findings closed. `withdrawn` has the reason for each id."""
        closed = {*resolved, *withdrawn}
        standing = {name: finding for name, finding in self.standing.items() if name not in closed}
        return replace(self, standing=standing, withdrawn={**self.withdrawn, **withdrawn})

    def _is_dismissed(self, finding: Finding) -> bool:
        """Whether the finding repeats a dismissed one, near its place and with no more urgency."""
        for name, old in self.dismissed.items():
            if old.is_near(finding, SAME_PLACE_LINES) and finding.priority >= old.priority:
                is_reworded = finding.id == name and is_restated(old, finding, is_strict=True)
                if is_reworded or old.path_and_title == finding.path_and_title:
                    return True
        return False

    def _no_such_finding(self, name: str) -> DiscussionError:
        ids = one_line(", ".join(self.standing), 300) or "none"
        return invalid(f"dismiss: there is no finding {name[:20]!r}. Open findings: {ids}.")


def _standing_id_of(
    finding: Finding,
    unmatched: Mapping[str, Finding],
    same_title_ids: list[str],
    by_others: set[str],
) -> str | None:
    """Return the id of the finding in `unmatched` that `finding` repeats, or None if it is new."""
    # The model gave an id, and the texts agree with it.
    old = unmatched.get(finding.id or "")
    if old and is_restated(old, finding, is_strict=old.is_proven):
        return finding.id
    # A finding of an earlier round has the same path and title.
    for name in same_title_ids:
        if name in unmatched and name not in by_others:
            return name
    # Another thread has reported the same defect in this round.
    for name, old in unmatched.items():
        if name in by_others and is_same_defect(old, finding):
            return name
    return None
