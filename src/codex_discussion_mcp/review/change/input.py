"""Builds a review's input from a git change, and maps the model's findings back onto its files.

Two forms of path are used here. A *name* is relative to the repository's root, as in git. A *path*
is relative to the project's folder, as in a review's result. They differ if the project is a
subfolder of the repository.

If git fails to read the change, that is an error. It must never look like an empty change.
"""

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
from codex_discussion_mcp.review.passed import ReviewedChange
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
    """A file on the new side, with the lines that a reviewer sees."""

    lines: list[str] | None  # None if the file is absent, hidden or binary.
    notebook: Notebook | None

    @classmethod
    def of(cls, name: str, content: bytes | None) -> "_File":
        text = None if content is None else as_text(name, content)
        if text is None:
            return cls(None, None)
        lines = text.decode(errors="backslashreplace").removesuffix("\n").split("\n")
        return cls(lines, Notebook.parse(name, content or b""))


@dataclass(kw_only=True)
class ChangeInput(ReviewInput):
    """A git change to review."""

    snapshot: Snapshot
    is_wanted: Callable[[str], bool]  # Whether a name is within the target's `paths`.
    sent_names: list[str]  # The files that are sent, relative to the repository's root.
    _files: dict[str, _File] = field(default_factory=dict)  # A cache for `_file`.

    def as_material(self, diffs: Iterable[FileDiff]) -> str:
        return "".join(diff.with_numbers() for diff in diffs)

    async def locate(self, finding: Finding) -> Finding:
        snapshot = self.snapshot
        name = self._name_of(finding.path)
        path = from_project(name, snapshot.access)
        file = await self._file(name)
        lines = file.lines
        finding = replace(finding, path=path, file_version=self.version_of(path))

        # Note a place that does not exist, and keep the line numbers within the file.
        exists = name in snapshot.new.files or os.path.lexists(snapshot.access.root / name)
        if finding.start_line and not (exists or name in snapshot.old.files):
            finding = replace(finding, missing_place=_place(finding))
        elif lines and finding.start_line > len(lines):
            finding = replace(finding, missing_place=_place(finding), start_line=0, end_line=0)
        elif lines:
            finding = replace(finding, end_line=min(finding.end_line, len(lines)))

        in_diff = self._is_in_diff(finding, name)
        finding = replace(finding, in_diff=in_diff, source=source_lines(lines or [], finding))
        if file.notebook and file.notebook.lines and finding.start_line:
            return _with_notebook_place(finding, file.notebook)
        return finding

    def _is_in_diff(self, finding: Finding, name: str) -> bool:
        """Whether the finding touches a changed line. If lines are unknown, its file decides."""
        diffs = [diff for diff in self.diffs if diff.name == finding.path]
        if not (diffs and finding.start_line and name in self.snapshot.new.files):
            return self.snapshot.differs(name) and self.is_wanted(name)
        for diff in diffs:
            if any(finding.start_line <= line <= finding.end_line for line in diff.changed_lines):
                return True
        return False

    def passed(self, worst_priority: int, test_command: str | None) -> ReviewedChange:
        """Return the record that tells the stop hook that these files have been reviewed."""
        old = self.snapshot.old.files
        new = self.snapshot.new.files
        renamed_from = [self._name_of(diff.old_name) for diff in self.diffs if diff.old_name]
        files = {name: [old.get(name), new.get(name)] for name in self.sent_names + renamed_from}
        return ReviewedChange(self.old_side, files, worst_priority, test_command)

    async def has_place(self, path: str, line: int) -> bool:
        file = await self._file(self._name_of(path))
        return 0 < line <= len(file.lines or [])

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
        if finding.in_diff and not self.is_wanted(name):
            return False  # The finding is in a part of the change that `paths` leaves out.
        reasons = {file.reason for file in self.unseen if file.path == finding.path}
        if is_notebook(name):
            # A notebook is left out as "generated" if only its outputs differ. Its sources are then
            # the same as on the old side, so nothing is withheld.
            reasons.discard("generated")
        return not reasons and not self.snapshot.access.hides_versions_of(name)

    def _name_of(self, written: str) -> str:
        """Return the path from the repository's root that a model means by `written`.

        Models write paths in many ways: absolute, inside a scratch copy, in quotes, with
        backslashes, with a diff's "a/" or "b/" in front, or relative to the project or the root.
        """
        snapshot = self.snapshot
        access = snapshot.access
        old = snapshot.old.files
        new = snapshot.new.files
        # Turn a path in a scratch copy into the same path in the repository.
        written = without_copies(written, "project", str(access.root))
        if written not in new:
            written = written.strip("`'\" ").replace("\\", "/")
        without_prefix = re.sub(r"^[ab]/", "", written)
        if written in new and written in old:
            without_prefix = written  # The repository may really have a folder named "a" or "b".

        candidates = []
        for spelling in (written, without_prefix):
            for folder in (access.project, access.root):
                candidates.append(os.path.relpath(folder / spelling, access.root))
        if os.path.isabs(written):
            candidates.append(os.path.relpath(os.path.realpath(written), access.root))

        # Prefer a changed file, then any file in git, and then a file on disk.
        in_git = [name for name in candidates if name in new or name in old]
        for name in in_git:
            if snapshot.differs(name):
                return name
        if in_git:
            return in_git[0]
        if os.path.lexists(access.root / candidates[0]):
            return candidates[0]

        # The model may have left out or added leading folders, or changed the case or the Unicode
        # form. Accept a sent file that ends the same way, if there is only one.
        wanted = folded(f"/{os.path.normpath(without_prefix)}")
        similar = []
        for name in self.sent_names:
            sent = folded(f"/{name}")
            if sent.endswith(wanted) or wanted.endswith(sent):
                similar.append(name)
        return similar[0] if len(similar) == 1 else candidates[0]


def _with_notebook_place(finding: Finding, notebook: Notebook) -> Finding:
    """Return the finding with its cell, and with line numbers in the notebook's JSON file.

    The model cites the lines of the plain text that it was sent.
    """
    file_lines = notebook.file_lines
    return replace(
        finding,
        cell=notebook.cells[finding.start_line - 1],
        start_line=file_lines[finding.start_line - 1],
        end_line=file_lines[finding.end_line - 1],
        source={file_lines[number - 1]: line for number, line in finding.source.items()},
    )


def _place(finding: Finding) -> str:
    """Return the finding's place in the form that the check of citations reports."""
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
    """Return the input for a review of the snapshot's change.

    `baseline` is what an earlier round reviewed, if there was one. With `checks_paths`, raise if
    one of the target's paths is on neither side. `runs_commands` says whether the model can run
    git itself. `room` is the most bytes of diff that fit one thread.
    """
    access = snapshot.access
    is_wanted = await asyncio.to_thread(_path_filter, target, snapshot, checks_paths)
    max_bytes = min(MAX_DIFF_BYTES, MAX_PARTS * (room or MAX_DIFF_BYTES))
    max_line = min(PART_BYTES, room or PART_BYTES)
    changed = await classify_changes(snapshot, is_wanted, max_bytes, max_line)
    since = None
    if baseline:
        unseen_names = {file.path for file in changed.unseen}
        since = await changes_since(baseline, snapshot, is_wanted, unseen_names)

    names = [diff.name for diff in changed.diffs]
    guidance = await _guidance(snapshot, names, runs_commands=runs_commands)
    new_baseline, messages = await together(
        baseline_of(snapshot, changed), _commit_messages(snapshot)
    )
    source = None if target.is_open else await source_of(snapshot, names)

    def build() -> ChangeInput:
        diffs = _with_project_paths(changed.diffs, access)
        unseen = [replace(file, path=from_project(file.path, access)) for file in changed.unseen]
        return ChangeInput(
            snapshot=snapshot,
            is_wanted=is_wanted,
            sent_names=names,
            rubric=prompts.RUBRIC,
            guidance=guidance,
            diffs=diffs,
            digest=snapshot.new.digest(),
            baseline=new_baseline,
            change=_outline(changed, snapshot),
            commit_messages=messages,
            unseen=unseen,
            since=None if since is None else _with_project_paths(since, access),
            warnings=[*snapshot.warnings, *_encoding_warnings(diffs)],
            language=snapshot.settings.language,
            room=room,
            source=source,
            old_side=snapshot.old_name if snapshot.is_old_a_commit else None,
        )

    return await asyncio.to_thread(build)  # The digest is slow for a large repository.


def _with_project_paths(diffs: list[FileDiff], access: ReadAccess) -> list[FileDiff]:
    """Return the diffs with their files' names relative to the project's folder."""
    renamed = []
    for diff in diffs:
        old_name = diff.old_name
        if old_name:
            old_name = from_project(old_name, access)
        renamed.append(replace(diff, name=from_project(diff.name, access), old_name=old_name))
    return renamed


async def _guidance(snapshot: Snapshot, names: list[str], *, runs_commands: bool) -> list[str]:
    """Return the paragraphs that tell the model how to read this change, as far as they apply."""
    guidance = [prompts.THE_CHANGE.format(root=snapshot.access.root)]
    if any(map(is_notebook, names)):
        guidance.append(prompts.NOTEBOOKS)
    if snapshot.new_name != WORKING_TREE:
        is_index = snapshot.new_name == INDEX
        sides = [] if is_index else [snapshot.new_name]
        diff_to_disk = await snapshot.git.run("diff", *DIFF_FLAGS, "--quiet", *sides, "--")
        if diff_to_disk.status != 0:  # The files on disk are not the reviewed ones.
            revision = INDEX_REVISION if is_index else snapshot.new_name
            template = prompts.WITH_GIT if runs_commands else prompts.WITH_OUR_TOOL
            how = template.format(revision=revision)
            state = "the index" if is_index else "a commit"
            guidance.append(prompts.NOT_ON_DISK.format(state=state, how=how))
    others = other_rules(snapshot, names)
    if others:
        text = prompts.OTHER_RULES.format(names=one_line(", ".join(others), 1000))
        edited = one_line(", ".join(filter(snapshot.differs, others)), 1000)
        if edited:
            text += prompts.EDITED_RULES.format(names=edited)
        guidance.append(text)
    return guidance


def _encoding_warnings(diffs: Iterable[FileDiff]) -> list[str]:
    names = one_line(", ".join(diff.name for diff in diffs if not diff.is_utf8), 250)
    text = f"Not UTF-8, so Codex saw some bytes as escape codes (save as UTF-8 to fix it): {names}"
    return [text] if names else []


def from_project(name: str, access: ReadAccess) -> str:
    """Turn a path from the repository's root into a valid UTF-8 path from the project's folder."""
    if access.project != access.root:
        name = os.path.relpath(access.root / name, access.project)
    return as_utf8(name)


def _outline(changed: ChangedFiles, snapshot: Snapshot) -> ChangeOutline:
    def status_letter(diff: FileDiff) -> str:
        if diff.old_name:
            return "R"
        if diff.name not in snapshot.new.files:
            return "D"
        return "M" if diff.name in snapshot.old.files else "A"

    return ChangeOutline(
        old=snapshot.old_name,
        new=snapshot.new_name,
        root=os.path.relpath(snapshot.access.root, snapshot.access.project),
        file_count=len(changed.diffs) + len(changed.unseen),
        files={as_utf8(diff.name): status_letter(diff) for diff in changed.diffs},
        not_sent={as_utf8(file.path): file.reason for file in changed.unseen},
    )


def _path_filter(target: Target, snapshot: Snapshot, checks_paths: bool) -> Callable[[str], bool]:
    """Return a function that tells whether a name is within the target's `paths`.

    With `checks_paths`, raise INVALID_ARGUMENT for a path that is on neither side. Paths that are
    kept from an earlier round are not checked, since a fix may have removed them.
    """
    if not target.paths:
        return lambda _: True
    old = snapshot.old
    new = snapshot.new
    known = {*old.files, *new.files, *old.submodules, *new.submodules, *new.dependency_folders}
    folders = {"."}
    for name in known:
        folders.update(folders_of(name))
    known |= folders
    wanted: set[str] = set()
    for typed in target.paths:
        names = _possible_names(typed, snapshot.access)
        if checks_paths and known.isdisjoint(names):
            raise invalid(
                f"paths: there is no {one_line(typed, 200)!r} that git sees, before or after the "
                "change. Give files or folders, not globs."
            )
        wanted |= names
    return lambda name: "." in wanted or name in wanted or is_within(name, wanted)


def _possible_names(typed: str, access: ReadAccess) -> set[str]:
    """Return the paths from the repository's root that a path from the caller may mean.

    Raise INVALID_ARGUMENT if all of them are outside the repository.
    """
    path = access.project / os.path.expanduser(typed.replace("\0", "\ufffd"))
    as_written = os.path.normpath(path)
    resolved = os.path.realpath(path)
    with_resolved_folder = os.path.join(os.path.realpath(path.parent), path.name)
    as_spelled_on_disk = str(true_path(Path(resolved)))
    names = set()
    for spelling in (as_written, resolved, with_resolved_folder, as_spelled_on_disk):
        name = os.path.relpath(spelling, access.root)
        is_outside = Path(name).parts[:1] == ("..",)
        if not is_outside:
            names.add(name)
    if not names:
        raise invalid(f"paths: {one_line(typed, 200)!r} is outside the repository.")
    return names


async def _commit_messages(snapshot: Snapshot) -> list[str]:
    """Return the shortened messages of the change's commits, the newest first."""
    if not snapshot.new.head or snapshot.new.head == snapshot.old.head:
        return []
    commits = [snapshot.new.head]
    if snapshot.old.head:
        commits.append(f"^{snapshot.old.head}")
    words = ["log", "-z", "--format=%B", "--encoding=UTF-8", "--no-notes", f"-{MAX_COMMITS}"]
    texts = await snapshot.git.paths(*words, *commits, "--")  # `paths` splits any output at NULs.
    return [as_utf8(text.strip()[:1000]) for text in texts]
