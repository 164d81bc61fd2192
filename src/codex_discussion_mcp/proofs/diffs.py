"""Reads a proof's diffs, which git made or a model typed. It applies none. No I/O."""

import re
from dataclasses import dataclass, field

_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@(.*)")
_NAMES = re.compile(
    r"(?:--- |\+\+\+ |(?:rename|copy) (?:from|to) )(.*?)\t?$|diff --git .* (\"?b/.*)"
)


@dataclass
class FileDiff:
    header: list[str] = field(default_factory=list)
    hunks: list[list[str]] = field(default_factory=list)  # Each begins with its "@@" line.

    @property
    def names(self) -> list[str]:
        """Each path that its header has."""
        found = (match[1] or match[2] for line in self.header if (match := _NAMES.match(line)))
        plain = (re.sub(r"^[ab]/", "", name.strip('"')) for name in found if name)
        return [name for name in dict.fromkeys(plain) if name != "/dev/null"]

    @property
    def name(self) -> str:
        return (self.names or [""])[-1]

    @property
    def is_new(self) -> bool:
        return any(line.startswith(("--- /dev/null", "new file mode")) for line in self.header)

    def lines(self, sign: str) -> list[str]:
        """The added or the removed lines that are not blank, without their indentation."""
        lines = (line[1:].strip() for hunk in self.hunks for line in hunk[1:] if line[:1] == sign)
        return list(filter(None, lines))

    @property
    def text(self) -> str:
        """The diff, with each hunk's lines counted anew. Git drops what lies past a wrong count."""
        lines = list(self.header)
        for first, *body in self.hunks:
            old, new = (sum(line[:1] in ("", " ", sign) for line in body) for sign in "-+")
            if hunk := _HUNK.match(first):
                first = f"@@ -{_span(hunk[1], old)} +{_span(hunk[2], new)} @@{hunk[3]}"
            lines += [first, *body]
        return "".join(f"{line}\n" for line in lines)


def parse_diff(diff: str) -> list[FileDiff]:
    lines = diff.removesuffix("\n").split("\n") if diff.strip() else []
    files: list[FileDiff] = []
    for number, line in enumerate(lines):
        following = [each[:3] for each in lines[number + 1 : number + 3]]
        is_bare_header = line.startswith("--- ") and following == ["+++", "@@ "]
        if not files or line.startswith("diff --git ") or (is_bare_header and files[-1].hunks):
            files.append(FileDiff())
        if line.startswith("@@ "):
            files[-1].hunks.append([line])
        else:
            (files[-1].hunks[-1] if files[-1].hunks else files[-1].header).append(line)
    for hunk in (file.hunks[-1] for file in files if file.hunks):
        while hunk[-1] == "":
            hunk.pop()
    return files


def recounted(diff: str) -> str:
    return "".join(file.text for file in parse_diff(diff))


def _span(start: str, count: int) -> str:
    return start if count == 1 else f"{start},{count}"
