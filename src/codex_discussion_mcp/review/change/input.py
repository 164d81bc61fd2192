"""A git change as the input of a review. "Git failed" is never "there is nothing"."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from codex_discussion_mcp.discussion.citations import Citation
from codex_discussion_mcp.git.command import DIFF_FLAGS
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE, folders_of, is_within
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.reading import INDEX_REVISION
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.change.baseline import baseline_of, changes_since
from codex_discussion_mcp.review.change.coverage import ChangedFiles, classify_changes
from codex_discussion_mcp.review.change.readable import Notebook, as_text, is_notebook
from codex_discussion_mcp.review.change.rules import other_rules
from codex_discussion_mcp.review.change.snapshot import Snapshot, content_in
from codex_discussion_mcp.review.change.source import source_of
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.input import ReviewInput, source_lines
from codex_discussion_mcp.review.metadata import ChangeOutline
from codex_discussion_mcp.review.parts import MAX_PARTS, PART_BYTES
from codex_discussion_mcp.review.passed import Passed
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.sandbox.copies import without_copies
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import folded, true_path
from codex_discussion_mcp.util.wire import as_utf8, one_line

MAX_DIFF_BYTES = 2_000_000
MAX_COMMITS = 50


@dataclass(frozen=True)
class _File:
    """A file of the reviewed state as a reviewer reads it."""

    lines: list[str] | None  # None if it cannot be read.
    notebook: Notebook | None

    @classmethod
    def of(cls, name: str, content: bytes | None) -> "_File":
        text = None if content is None else as_text(name, content)
        lines = None
        if text is not None:
            lines = text.decode(errors="backslashreplace").removesuffix("\n").split("\n")
        return cls(lines, Notebook.parse(name, content or b""))


@dataclass(kw_only=True)
class ChangeInput(ReviewInput):
    snapshot: Snapshot
    is_wanted: Callable[[str], bool]
    sent_names: list[str]  # From the root.
    _files: dict[str, _File] = field(default_factory=dict)

    def as_material(self, diffs: Iterable[FileDiff]) -> str:
        return "".join(diff.with_numbers() for diff in diffs)

    async def locate(self, finding: Finding) -> Finding:
        snapshot, name = self.snapshot, self._name_of(finding.path)
        path, file = from_project(name, snapshot.access), await self._file(name)
        finding, lines = replace(finding, path=path, file_version=self.version_of(path)), file.lines
        is_known = name in snapshot.new.files or os.path.lexists(snapshot.access.root / name)
        if finding.start_line and not (is_known or name in snapshot.old.files):
            finding = replace(finding, missing_place=_place(finding))
        elif lines and finding.start_line > len(lines):
            finding = replace(finding, missing_place=_place(finding), start_line=0, end_line=0)
        elif lines:
            finding = replace(finding, end_line=min(finding.end_line, len(lines)))

        first, last = finding.start_line, finding.end_line
        diffs = [diff for diff in self.diffs if diff.name == finding.path]
        in_diff = snapshot.differs(name) and self.is_wanted(name)
        if diffs and first and name in snapshot.new.files:
            in_diff = any(first <= line <= last for diff in diffs for line in diff.changed_lines)
        finding = replace(finding, in_diff=in_diff, source=source_lines(lines or [], finding))
        notebook = file.notebook
        if notebook and notebook.lines and first:
            start, end = notebook.file_lines[first - 1], notebook.file_lines[last - 1]
            source = {notebook.file_lines[n - 1]: line for n, line in finding.source.items()}
            cell = notebook.cells[first - 1]
            return replace(finding, cell=cell, start_line=start, end_line=end, source=source)
        return finding

    def passed(self, worst_priority: int, test_command: str | None) -> Passed:
        old, new = self.snapshot.old.files, self.snapshot.new.files
        names = [*self.sent_names, *(self._name_of(d.old_name) for d in self.diffs if d.old_name)]
        files = {name: [old.get(name), new.get(name)] for name in names}
        return Passed(self.old_side, files, worst_priority, test_command)

    async def has_place(self, path: str, line: int) -> bool:
        return 0 < line <= len((await self._file(self._name_of(path))).lines or [])

    async def _file(self, name: str) -> _File:
        if name not in self._files:
            snapshot = self.snapshot
            content = await content_in(snapshot.new, snapshot.store, name, snapshot.access)
            self._files[name] = await asyncio.to_thread(_File.of, name, content)
        return self._files[name]

    def version_of(self, path: str) -> str:
        return self.snapshot.new.files.get(self._name_of(path), "absent")

    def shows(self, finding: Finding) -> bool:
        name = self._name_of(finding.path)
        is_in_view = self.is_wanted(name) or not finding.in_diff
        reasons = {each.reason for each in self.unseen if each.path == finding.path}
        # A notebook is "generated" where only its outputs differ, so its sources are the old ones.
        is_unseen = bool(reasons - {"generated"} if is_notebook(name) else reasons)
        is_hidden = self.snapshot.access.hides_file(name)
        return is_in_view and not (is_unseen or is_hidden)

    def _name_of(self, typed: str) -> str:
        """The path from the root that a model means, however it wrote it."""
        snapshot, access = self.snapshot, self.snapshot.access
        typed = without_copies(typed, "project", str(access.root))
        if typed not in snapshot.new.files:
            typed = typed.strip("`'\" ").replace("\\", "/")
        without_side = re.sub(r"^[ab]/", "", typed)
        # A folder may really be named like a side of a diff.
        if typed in snapshot.new.files and typed in snapshot.old.files:
            without_side = typed
        readings = [
            os.path.relpath(folder / spelling, access.root)
            for spelling in (typed, without_side)
            for folder in (access.project, access.root)
        ]
        if os.path.isabs(typed):
            readings.append(os.path.relpath(os.path.realpath(typed), access.root))
        known = [
            name for name in readings if name in snapshot.new.files or name in snapshot.old.files
        ]
        if known:
            return next(filter(snapshot.differs, known), known[0])
        if os.path.lexists(access.root / readings[0]):
            return readings[0]
        # It may have left folders out, put some in front, or changed the case or Unicode form.
        ending = folded(f"/{os.path.normpath(without_side)}")
        alike = [
            name
            for name in self.sent_names
            if folded(f"/{name}").endswith(ending) or ending.endswith(folded(f"/{name}"))
        ]
        return alike[0] if len(alike) == 1 else readings[0]


def _place(finding: Finding) -> str:
    return str(Citation(finding.path, finding.start_line, finding.end_line, is_marked=True))


async def change_input(
    snapshot: Snapshot,
    target: Target,
    baseline: Baseline | None,
    *,
    checks_paths: bool,
    runs_commands: bool = True,
    room: int | None = None,
) -> ChangeInput:
    """Prepares the change. `room` is the most bytes of diff that fit one thread."""
    access = snapshot.access
    is_wanted = await asyncio.to_thread(_path_filter, target, snapshot, checks_paths)
    max_bytes = min(MAX_DIFF_BYTES, MAX_PARTS * (room or MAX_DIFF_BYTES))
    max_line = min(PART_BYTES, room or PART_BYTES)
    found = await classify_changes(snapshot, is_wanted, max_bytes, max_line)
    since = None
    if baseline:
        unseen = {each.path for each in found.unseen}
        since = await changes_since(baseline, snapshot, is_wanted, unseen)

    def shown(diff: FileDiff) -> FileDiff:
        old_name = diff.old_name and from_project(diff.old_name, access)
        return replace(diff, name=from_project(diff.name, access), old_name=old_name)

    names = [diff.name for diff in found.diffs]
    guidance = await _guidance(snapshot, names, runs_commands=runs_commands)
    kept, messages = await together(baseline_of(snapshot, found), _commit_messages(snapshot))
    source = None if target.is_open else await source_of(snapshot, names)
    return await asyncio.to_thread(
        lambda: ChangeInput(
            snapshot=snapshot,
            is_wanted=is_wanted,
            sent_names=names,
            rubric=prompts.RUBRIC,
            guidance=guidance,
            diffs=list(map(shown, found.diffs)),
            digest=snapshot.new.digest(),
            baseline=kept,
            change=_outline(found, snapshot),
            commit_messages=messages,
            unseen=[replace(each, path=from_project(each.path, access)) for each in found.unseen],
            since=since and list(map(shown, since)),
            warnings=[*snapshot.warnings, *_encoding_warnings(map(shown, found.diffs))],
            language=snapshot.settings.language,
            room=room,
            source=source,
            old_side=snapshot.old_name if snapshot.is_old_a_commit else None,
        )
    )


async def _guidance(snapshot: Snapshot, names: list[str], *, runs_commands: bool) -> list[str]:
    """What a thread must know about the material, and only what is true of this one."""
    guidance = [prompts.THE_CHANGE.format(root=snapshot.access.root)]
    if any(map(is_notebook, names)):
        guidance.append(prompts.NOTEBOOKS)
    if snapshot.new_name != WORKING_TREE:
        is_index = snapshot.new_name == INDEX
        sides = [] if is_index else [snapshot.new_name]
        if (await snapshot.git.run("diff", *DIFF_FLAGS, "--quiet", *sides, "--")).status != 0:
            how = prompts.WITH_GIT if runs_commands else prompts.WITH_OUR_TOOL
            how = how.format(revision=INDEX_REVISION if is_index else snapshot.new_name)
            state = "the index" if is_index else "a commit"
            guidance.append(prompts.NOT_ON_DISK.format(state=state, how=how))
    others = other_rules(snapshot, names)
    if others:
        text = prompts.OTHER_RULES.format(names=one_line(", ".join(others), 1000))
        edited = one_line(", ".join(filter(snapshot.differs, others)), 1000)
        guidance.append(text + (prompts.EDITED_RULES.format(names=edited) if edited else ""))
    return guidance


def _encoding_warnings(diffs: Iterable[FileDiff]) -> list[str]:
    names = one_line(", ".join(diff.name for diff in diffs if not diff.is_utf8), 250)
    text = f"Not UTF-8, so Codex got escapes for some bytes (save as UTF-8 to fix that): {names}"
    return [text] if names else []


def from_project(name: str, access: ReadAccess) -> str:
    """A path from the root as results give it."""
    if access.project != access.root:
        name = os.path.relpath(access.root / name, access.project)
    return as_utf8(name)


def _outline(found: ChangedFiles, snapshot: Snapshot) -> ChangeOutline:
    def letter(diff: FileDiff) -> str:
        if diff.old_name:
            return "R"
        if diff.name not in snapshot.new.files:
            return "D"
        return "M" if diff.name in snapshot.old.files else "A"

    return ChangeOutline(
        old=snapshot.old_name,
        new=snapshot.new_name,
        root=os.path.relpath(snapshot.access.root, snapshot.access.project),
        file_count=len(found.diffs) + len(found.unseen),
        files={as_utf8(diff.name): letter(diff) for diff in found.diffs},
        not_sent={as_utf8(each.path): each.reason for each in found.unseen},
    )


def _path_filter(target: Target, snapshot: Snapshot, checks_paths: bool) -> Callable[[str], bool]:
    """Tells the names within the target's paths. A fix may since have removed an earlier one."""
    if not target.paths:
        return lambda _: True
    old, new = snapshot.old, snapshot.new
    known = {*old.files, *new.files, *old.submodules, *new.submodules, *new.dependency_folders}
    known |= {".", *(folder for name in known for folder in folders_of(name))}
    wanted: set[str] = set()
    for typed in target.paths:
        readings = _readings(typed, snapshot.access)
        if checks_paths and known.isdisjoint(readings):
            raise invalid(
                f"paths: there is no {one_line(typed, 200)!r} that git sees on either side. Give "
                "files or folders, not globs."
            )
        wanted |= readings
    return lambda name: "." in wanted or name in wanted or is_within(name, wanted)


def _readings(typed: str, access: ReadAccess) -> set[str]:
    """A path from the root: as it is written, and with its links resolved."""
    path = access.project / os.path.expanduser(typed.replace("\0", "\ufffd"))
    paths = [os.path.normpath(path), os.path.realpath(path)]
    paths.append(os.path.join(os.path.realpath(path.parent), path.name))
    paths.append(str(true_path(Path(paths[1]))))
    inside = {os.path.relpath(p, access.root) for p in paths}
    inside = {name for name in inside if Path(name).parts[:1] != ("..",)}
    if not inside:
        raise invalid(f"paths: {one_line(typed, 200)!r} is outside the repository.")
    return inside


async def _commit_messages(snapshot: Snapshot) -> list[str]:
    if not snapshot.new.head or snapshot.new.head == snapshot.old.head:
        return []
    commits = [snapshot.new.head, *([f"^{snapshot.old.head}"] if snapshot.old.head else [])]
    words = ["log", "-z", "--format=%B", "--encoding=UTF-8", "--no-notes", f"-{MAX_COMMITS}"]
    texts = await snapshot.git.paths(*words, *commits, "--")
    return [as_utf8(text.strip()[:1000]) for text in texts]
