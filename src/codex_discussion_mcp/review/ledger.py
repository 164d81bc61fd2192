"""A review's findings from round to round. Every way in and out of it is here. No I/O."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.review.evidence import SuiteResult
from codex_discussion_mcp.review.findings import Finding, is_restated, is_same_defect, merged
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import one_line

_DISMISSAL = re.compile(
    r"((?:F\d+\b[\s,]*)+)[\s:=\uff1a\u2013\u2014-]*(.*)", re.IGNORECASE | re.DOTALL
)

SAME_PLACE_LINES = 10  # How far from a dismissed finding the same defect may be reported.
IDS_PER_LOSS = 100


@dataclass(frozen=True, kw_only=True)
class Dismissed(Finding):
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Ledger(Value):
    standing: dict[str, Finding] = field(default_factory=dict)
    dismissed: dict[str, Dismissed] = field(default_factory=dict)
    withdrawn: dict[str, str] = field(default_factory=dict)  # With Codex's reasons.
    issued: int = 0  # The number of the last id.
    # The first and last of each run of numbers that this ledger never gave out.
    skipped: list[tuple[int, int]] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        numbers = set(range(1, self.issued + 1))
        for first, last in self.skipped:
            numbers -= set(range(first, last + 1))
        return [f"F{number}" for number in sorted(numbers)]

    @property
    def resolved(self) -> list[str]:
        others = {*self.standing, *self.dismissed, *self.withdrawn}
        return [name for name in self.ids if name not in others]

    @property
    def by_urgency(self) -> dict[str, Finding]:
        return dict(
            sorted(self.standing.items(), key=lambda each: (each[1].priority, int(each[0][1:])))
        )

    def dismissing(self, entries: Iterable[str]) -> "Ledger":
        """Takes entries such as "F1", "F1, F2" and "F2: the reason". A settled id is let be."""
        standing, dismissed = dict(self.standing), dict(self.dismissed)
        for entry in filter(None, entries):
            parsed = _DISMISSAL.fullmatch(entry)
            if not parsed:
                raise self._no_such(entry)
            for name in re.findall(r"F\d+", parsed[1].upper()):
                if name not in self.ids:
                    raise self._no_such(name)
                if name in standing:
                    bare = replace(standing.pop(name), proof=None, replay=None, source={})
                    dismissed[name] = Dismissed(**vars(bare), reason=one_line(parsed[2], 1000))
        return replace(self, standing=standing, dismissed=dismissed)

    def adding(
        self, findings: Iterable[Finding], by_others: Collection[str] = ()
    ) -> tuple["Ledger", list[str]]:
        """Enters one thread's findings, and gives their ids. A dismissed one stays out.

        `by_others` are the ids that other threads have reported in this round.
        """
        standing, issued = dict(self.standing), self.issued
        reported: list[str] = []
        free, by_others = dict(self.standing), set(by_others)
        by_gist = defaultdict(list)
        for old_id, old in self.standing.items():
            by_gist[old.gist].append(old_id)
        for finding in findings:
            name = _standing_id_of(finding, free, by_gist[finding.gist], by_others)
            free.pop(name or "", None)
            if name is None and self._is_dismissed(finding):
                continue
            if name is None:
                issued += 1
                name = f"F{issued}"
            elif standing[name].broken_command:  # No model's words replace the server's.
                finding = standing[name]
            elif name in by_others:
                finding = merged(standing[name], finding)
            elif standing[name].is_proven or not finding.proof:
                finding = finding.with_proof_of(standing[name])
            standing[name] = replace(finding, id=name)
            reported.append(name)
        return replace(self, standing=standing, issued=issued), reported

    def about_tests(self, command: str) -> Finding | None:
        """The standing finding that this command fails."""
        return next((f for f in self.standing.values() if f.broken_command == command), None)

    def undismissed(self, tests: SuiteResult, cases: Mapping[str, list[str]]) -> list[str] | None:
        """The broken tests that count. It is empty if none is named, and None if none counts."""
        if tests.status != "broken":
            return None
        dismissed = [f for f in self.dismissed.values() if f.broken_command == tests.command]
        if not tests.failed:
            return None if any(not each.failing_tests for each in dismissed) else []
        excused = {name for each in dismissed for name in each.failing_tests}
        excused_cases = {case for each in dismissed for case in each.failing_cases}
        names = []
        for name in tests.failed:
            if name not in excused or not excused_cases.issuperset(cases.get(name, ())):
                names.append(name)
        return names or None

    def with_broken_tests(self, finding: Finding) -> "Ledger":
        """Enters the server's own finding, in the place of an earlier one about that command."""
        earlier = self.about_tests(finding.broken_command or "")
        if earlier:
            return self.updating(replace(finding, id=earlier.id, path=earlier.path))
        name = f"F{self.issued + 1}"
        standing = self.standing | {name: replace(finding, id=name)}
        return replace(self, standing=standing, issued=self.issued + 1)

    def after_tests(self, tests: SuiteResult) -> "Ledger":
        """A dismissal of a test lasts until it passes. With no name, it lasts for one round."""
        dismissed = dict(self.dismissed)
        for name, each in self.dismissed.items():
            if each.broken_command == tests.command:
                left = each.failing_tests
                if tests.status != "notRun":
                    left = [test for test in left if test in tests.failed]
                command = tests.command if left else None
                dismissed[name] = replace(each, failing_tests=left, broken_command=command)
        return replace(self, dismissed=dismissed)

    def after_a_loss(self) -> "Ledger":
        """Passes over the ids that a caller may have seen, and that the store lacks."""
        return self.numbering_after(self.issued + IDS_PER_LOSS)

    def numbering_after(self, last: int) -> "Ledger":
        """Passes over all numbers up to `last`, which belong to findings elsewhere."""
        if last <= self.issued:
            return self
        return replace(self, issued=last, skipped=[*self.skipped, (self.issued + 1, last)])

    def updating(self, finding: Finding) -> "Ledger":
        """Puts a finding in the place of the standing one with its id."""
        assert finding.id in self.standing
        return replace(self, standing=self.standing | {finding.id: finding})

    def moved_to(self, path: str) -> "Ledger":
        """Gives this path to every finding that stands or was dismissed."""
        standing = {name: replace(each, path=path) for name, each in self.standing.items()}
        dismissed = {name: replace(each, path=path) for name, each in self.dismissed.items()}
        return replace(self, standing=standing, dismissed=dismissed)

    def following(self, diffs: Iterable[FileDiff], before: str | None, now: str) -> "Ledger":
        """Follows the findings through the `diffs` from one state to the next.

        A standing finding gets its new lines when it is reported again. A dismissed one never is.
        """
        by_old_name = {diff.old_name or diff.name: diff for diff in diffs}
        standing, dismissed = dict(self.standing), dict(self.dismissed)
        for name, finding in self.standing.items():
            if finding.path in by_old_name:
                standing[name] = replace(finding, path=by_old_name[finding.path].name)
        for name, old in self.dismissed.items():
            diff = by_old_name.get(old.path, FileDiff(old.path, ""))
            dismissed[name] = replace(old, path=diff.name)
            if old.state == before and old.start_line:
                start, end = diff.line_now(old.start_line), diff.line_now(old.end_line)
                dismissed[name] = replace(
                    old, path=diff.name, start_line=start, end_line=end, state=now
                )
        return replace(self, standing=standing, dismissed=dismissed)

    def settling(self, resolved: Iterable[str], withdrawn: Mapping[str, str]) -> "Ledger":
        gone = {*resolved, *withdrawn}
        standing = {name: each for name, each in self.standing.items() if name not in gone}
        return replace(self, standing=standing, withdrawn={**self.withdrawn, **withdrawn})

    def _is_dismissed(self, finding: Finding) -> bool:
        """A dismissal covers that defect only: not one in another place, nor a more urgent one."""
        for name, old in self.dismissed.items():
            if old.is_near(finding, SAME_PLACE_LINES) and finding.priority >= old.priority:
                is_reworded = finding.id == name and is_restated(old, finding, is_strict=True)
                if is_reworded or old.gist == finding.gist:
                    return True
        return False

    def _no_such(self, name: str) -> DiscussionError:
        have = one_line(", ".join(self.standing), 300) or "none"
        return invalid(f"dismiss: there is no finding {name[:20]!r}. Standing are: {have}.")


def _standing_id_of(
    finding: Finding, free: Mapping[str, Finding], with_its_title: list[str], by_others: set[str]
) -> str | None:
    """The finding in `free` that this one repeats: by its id, its title, or as a twin."""
    old = free.get(finding.id or "")
    if old and is_restated(old, finding, is_strict=old.is_proven):
        return finding.id
    for name in with_its_title:
        if name in free and name not in by_others:
            return name
    for name, old in free.items():
        if name in by_others and is_same_defect(old, finding):
            return name
    return None
