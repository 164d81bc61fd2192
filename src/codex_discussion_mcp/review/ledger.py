"""A review's findings from round to round. Every way in and out of it is here. No I/O."""

import re
from collections.abc import Collection, Iterable, Mapping

from codex_discussion_mcp.base.errors import invalid
from codex_discussion_mcp.base.values import Value
from codex_discussion_mcp.base.wire import one_line
from codex_discussion_mcp.review.findings import Finding, is_restated, is_same_defect, merged

_DISMISSAL = re.compile(r"((?:F\d+\b[\s,]*)+)[\s:=\u2013\u2014-]*(.*)", re.IGNORECASE | re.DOTALL)


class Dismissed(Finding):
    reason: str = ""


class Ledger(Value):
    standing: dict[str, Finding] = {}
    dismissed: dict[str, Dismissed] = {}
    withdrawn: dict[str, str] = {}  # With Codex's reasons.
    issued: int = 0  # How many ids.

    @property
    def ids(self) -> list[str]:
        return [f"F{number}" for number in range(1, self.issued + 1)]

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
            for name in re.findall(r"F\d+", parsed[1].upper()) if parsed else [entry]:
                if not parsed or name not in self.ids:
                    have = one_line(", ".join(self.standing), 300) or "none"
                    raise invalid(
                        f"dismiss: there is no finding {name[:20]!r}. Standing are: {have}."
                    )
                if finding := standing.pop(name, None):
                    bare = finding.but(proof=None, replay=None, source={})
                    dismissed[name] = Dismissed(**dict(bare), reason=one_line(parsed[2], 1000))
        return self.but(standing=standing, dismissed=dismissed)

    def adding(
        self, findings: Iterable[Finding], by_others: Collection[str] = ()
    ) -> tuple["Ledger", list[str]]:
        """Enters one thread's findings, and gives their ids. A dismissed one stays out.

        `by_others` are the ids that other threads have reported in this round.
        """
        standing, issued, reported = dict(self.standing), self.issued, list[str]()
        known: dict[str, Finding] = {**self.dismissed, **self.standing}
        by_gist = {old.gist: name for name, old in known.items() if name not in by_others}
        for finding in findings:
            twins = (
                n for n in by_others if n not in reported and is_same_defect(standing[n], finding)
            )
            name = self._id_of(finding, known, by_gist) or next(twins, None)
            if name in self.dismissed:
                continue
            if name is None or name in reported:
                name = f"F{(issued := issued + 1)}"
            elif name in by_others:
                finding = merged(standing[name], finding)
            elif (old := standing[name]).is_proven or not finding.proof:
                kept = {"proof", "proof_name", "replay", "may_be_proven"}
                finding = finding.but(**{key: value for key, value in old if key in kept})
            standing[name] = finding.but(id=name)
            reported.append(name)
        return self.but(standing=standing, issued=issued), reported

    def changing(self, name: str, **fields: object) -> "Ledger":
        return self.but(standing=self.standing | {name: self.standing[name].but(**fields)})

    def renaming(self, paths: Mapping[str, str]) -> "Ledger":
        """Follows files to their new names."""
        standing = {n: f.but(path=paths.get(f.path, f.path)) for n, f in self.standing.items()}
        dismissed = {n: f.but(path=paths.get(f.path, f.path)) for n, f in self.dismissed.items()}
        return self.but(standing=standing, dismissed=dismissed)

    def settling(self, resolved: Iterable[str], withdrawn: Mapping[str, str]) -> "Ledger":
        gone = {*resolved, *withdrawn}
        standing = {name: each for name, each in self.standing.items() if name not in gone}
        return self.but(standing=standing, withdrawn={**self.withdrawn, **withdrawn})

    def _id_of(
        self, finding: Finding, known: dict[str, Finding], by_gist: dict[tuple[str, str], str]
    ) -> str | None:
        if (name := finding.id) and (old := known.get(name)):
            is_dismissed = name in self.dismissed
            is_graver = is_dismissed and finding.priority < old.priority
            if not is_graver and is_restated(old, finding, is_strict=is_dismissed or old.is_held):
                return name
        return by_gist.get(finding.gist)
