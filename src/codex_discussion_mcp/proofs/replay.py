"""Replays proofs, each run in a copy of its own, and reports only what was seen."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.base import timing
from codex_discussion_mcp.base.errors import DiscussionError, reportable
from codex_discussion_mcp.base.system import system
from codex_discussion_mcp.base.wire import one_line
from codex_discussion_mcp.codex.launch import Launch, Version
from codex_discussion_mcp.git.diffs import FileDiff, parse_diff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.proofs.fairness import lines_only_in_test, objection
from codex_discussion_mcp.proofs.outputs import (
    Obstacles,
    hidden_reason,
    plain,
    ran_no_test,
    skipped_tests,
)
from codex_discussion_mcp.proofs.values import Proof, Recheck, Replay
from codex_discussion_mcp.sandbox.bubblewrap import Namespace
from codex_discussion_mcp.sandbox.codex import CodexSandbox
from codex_discussion_mcp.sandbox.copies import is_safe, open_reader, without_copies
from codex_discussion_mcp.supervisor.tempfolders import watching_disk

OUTPUT_CHARACTERS = 2000
_NOT_RUN = (126, 127)
# A second try needs less context. The last is for a test that is there already.
_SCRIPT = """
git=$1 root=$2 diffs=$3 shell=$4 command=$5
for name in test fix; do
  for diff in "$diffs/$name"-*; do
    [ -e "$diff" ] || continue
    apply() { "$git" -C "$root" -c core.autocrlf=false apply --whitespace=nowarn "$@" "$diff"; }
    { [ -n "$6" ] && apply --reverse --check 2>/dev/null; } || apply 2>"$diffs/said" ||
      apply --reverse --check 2>/dev/null || apply -C1 2>/dev/null ||
      { cat "$diffs/said" >&2; echo "$name"; exit; }
  done
done
rm -rf "$diffs"
exec "$shell" -c "$command" >&2
"""


class InconclusiveError(Exception):
    def __init__(self, reason: str, output: str = "") -> None:
        self.reason, self.output = reason, output[-OUTPUT_CHARACTERS:]


@dataclass(frozen=True)
class Run:
    status: int
    printed: str  # Its last 16 KB.

    @property
    def passed(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return self.printed[-OUTPUT_CHARACTERS:]


async def run_proof(
    sandbox: Namespace | CodexSandbox,
    state: State,
    command: str,
    test: Sequence[str],
    fix: Sequence[str] = (),
    *,
    may_have_test: bool = False,
) -> Run:
    """Raises InconclusiveError unless the command ran to its end."""
    if not command.strip() or "\0" in command:
        raise InconclusiveError("The command is empty, or has a NUL.")
    path = sandbox.copies.access.variables["PATH"]
    git, shell = (
        shutil.which("git", path=path) or "git",
        shutil.which("bash", path=path) or "/bin/sh",
    )
    try:
        async with sandbox.copy(state) as copy, watching_disk(copy.folder):
            root = sandbox.seen_root(copy)
            diffs = copy.root / ".git/diffs"
            diffs.mkdir()
            for name, texts in {"test": test, "fix": fix}.items():
                for number, text in enumerate(texts):
                    (diffs / f"{name}-{number:05}").write_bytes(text.encode())
            # Codex may have spelled out the path of the copy in which it tried the command.
            command = without_copies(command, "project", str(root))
            command = without_copies(command, "tmp", copy.variables["TMPDIR"])
            arguments = [
                git,
                str(root),
                f"{root}/.git/diffs",
                shell,
                command,
                "1" if may_have_test else "",
            ]
            done = await sandbox.run(
                ["/bin/sh", "-c", _SCRIPT, "sh", *arguments], copy, timing.REPLAY
            )
    except (OSError, DiscussionError) as error:
        raise InconclusiveError(reportable(error).message) from None
    printed = plain(done.errors.decode(errors="replace")).replace(f"{root}/", "")
    name = os.fsdecode(done.output).strip()
    if name:
        raise InconclusiveError(f"The {name} does not apply: {one_line(printed, 300)}")
    if done.exceeded:
        raise InconclusiveError(done.exceeded, printed)
    if done.status is None:
        raise InconclusiveError(
            f"The command timed out after {timing.REPLAY} s. Run fewer tests.", printed
        )
    if done.status in _NOT_RUN:
        raise InconclusiveError(
            "A program of the command was not found, or cannot be run.", printed
        )
    return Run(done.status, printed)


PYTEST_FOUND_NONE = 5
MAX_READ_BYTES = 4 * 2**20
_DECLARES_A_TEST = re.compile(r"\b(def|fn|func|void|function) +\w+|\b(it|test)\(")


@dataclass(frozen=True)
class ProofService:
    codex_sandbox: CodexSandbox
    namespace: Namespace | str  # Or why there is none.
    state: State
    old: State | None  # The other side of the change.

    @classmethod
    async def open(
        cls, sandbox: CodexSandbox, programs: Sequence[Path], state: State, old: State | None = None
    ) -> Self:
        namespace = await Namespace.probe(sandbox.copies, programs)
        return cls(sandbox, namespace, state, old)

    async def run_test(self, command: str, test: str) -> Run:
        """Runs the command with the test alone. Raises InconclusiveError if that shows nothing."""
        run = await self._run(self.state, command, parse_diff(test))
        self._require_meaning(run, f"{command}\n{test}")
        return run

    async def prove(self, proof: Proof, without_fix: Run | None = None) -> Replay:
        """`without_fix` is what `run_test` gave for this command and test, if it has run."""
        test, fix, output = parse_diff(proof.test), parse_diff(proof.fix), ""
        try:
            before = without_fix or await self.run_test(proof.command, proof.test)
            output = before.output
            if before.passed:
                return Replay(status="notReproduced", output=output)
            if not fix:
                raise InconclusiveError("The command fails, but there is no fix to try.")
            originals = await self._texts(name for file in (*test, *fix) for name in file.names)
            reason = objection(proof.command, test, fix, originals)
            if reason:
                raise InconclusiveError(reason)
            after = await self._run(self.state, proof.command, test, fix)
            self._require_meaning(after, "")
            if not after.passed:
                hint = self._obstacles.hint_for(after.printed)
                if isinstance(self.namespace, Namespace) and self.namespace.left_out:
                    hint += f" {self.namespace.left_out}"
                raise InconclusiveError(f"The command fails with the fix too.{hint}", after.printed)
            if skipped_tests(after.printed) > skipped_tests(before.printed) and _ran_to_its_end(
                before
            ):
                raise InconclusiveError("More tests are skipped with the fix.", after.printed)
        except InconclusiveError as error:
            return Replay(status="inconclusive", reason=error.reason, output=error.output or output)
        return Replay(
            status="proven",
            output=output,
            before_change=await self._before_change(proof.command, test),
            test_signs=lines_only_in_test(test, originals),
            skipped=skipped_tests(after.printed),
        )

    async def recheck(self, proof: Proof, proven: Replay) -> Recheck:
        """Runs a proven proof's command on this state, with the user's version of its test."""
        test = parse_diff(proof.test)
        present = await self._texts(file.name for file in test)
        missing = [f for f in test if not _is_adopted(f, present.get(f.name), proven.test_signs)]
        try:
            run = await self._run(self.state, proof.command, missing, may_have_test=True)
            self._require_meaning(run, "")
            if (
                run.passed
                and proven.skipped is not None
                and skipped_tests(run.printed) > proven.skipped
            ):
                raise InconclusiveError(
                    "More tests are skipped than when it was proven.", run.printed
                )
        except InconclusiveError as error:
            return Recheck(status="inconclusive", reason=error.reason, output=error.output)
        return Recheck(status="passes" if run.passed else "stillFails", output=run.output)

    async def _before_change(
        self, command: str, test: list[FileDiff]
    ) -> Literal["passes", "fails", "notRun"]:
        with suppress(InconclusiveError):
            if self.old:
                run = await self._run(self.old, command, test)
                self._require_meaning(run, "")
                return "passes" if run.passed else "fails"
        return "notRun"

    async def _run(
        self,
        state: State,
        command: str,
        test: list[FileDiff],
        fix: Sequence[FileDiff] = (),
        *,
        may_have_test: bool = False,
    ) -> Run:
        for name in (name for file in (*test, *fix) for name in file.names):
            if not is_safe(name) or self._access.hides_file(name):
                raise InconclusiveError(f"A diff names {name!r}, which is no file of the copy.")
        sandbox = self.codex_sandbox if isinstance(self.namespace, str) else self.namespace
        texts = [file.text or "" for file in test], [file.text or "" for file in fix]
        try:
            return await run_proof(sandbox, state, command, *texts, may_have_test=may_have_test)
        except InconclusiveError as error:
            cause = self._obstacles.behind_failure(f"{error.reason}\n{error.output}")
            raise InconclusiveError(f"{error.reason} {cause or ''}".strip(), error.output) from None

    def _require_meaning(self, run: Run, test_text: str) -> None:
        """Refuses a result that comes from the sandbox or from skipped tests, not from the code."""
        obstacles = self._obstacles
        if ran_no_test(run.printed) and (run.passed or run.status == PYTEST_FOUND_NONE):
            suspects = obstacles.named_in(f"{run.printed}\n{test_text}") or self._hidden_in_project
            cause = hidden_reason(suspects) if suspects else "Name a test that runs here."
            raise InconclusiveError(
                f"Every test was skipped, or none was found. {cause}", run.printed
            )
        if run.passed and (
            needed := set(obstacles.named_in(test_text)) & set(self._hidden_in_project)
        ):
            raise InconclusiveError(hidden_reason(needed), run.printed)
        if not run.passed and (reason := obstacles.behind_failure(run.printed)):
            raise InconclusiveError(reason, run.printed)

    @property
    def _access(self) -> ReadAccess:
        return self.codex_sandbox.copies.access

    @property
    def _hidden_in_project(self) -> list[str]:
        root, hidden = self._access.root, sorted(self._access.hidden)
        return [
            str(p.relative_to(root)) for p in hidden if p.is_relative_to(root) and os.path.exists(p)
        ]

    @property
    def _obstacles(self) -> Obstacles:
        dotfiles = (str(p) for p in self._access.hidden if p.name[0] == "." and os.path.exists(p))
        outside = [path for path in dotfiles if not path.startswith(f"{self._access.root}/")]
        is_copy = isinstance(self.namespace, str)
        no_sockets = (
            f"A replay has none here: {self.namespace}. Test without one." if is_copy else None
        )
        refuses_pairs = is_copy and not system().no_namespace
        return Obstacles([*self._hidden_in_project, *outside], no_sockets, refuses_pairs)

    async def _texts(self, names: Iterable[str]) -> dict[str, str]:
        """The text that each of these files has in the state, where it exists."""
        state, store, texts = self.state, self.codex_sandbox.copies.store, {}
        for name in set(names) & state.files.keys():
            is_stored = name not in state.unstored and not self._access.hides_file(name)
            content = await store.content(state.files[name], MAX_READ_BYTES) if is_stored else b""
            texts[name] = content.decode(errors="replace")
        return texts


def _ran_to_its_end(run: Run) -> bool:
    """Whether its count of skipped tests is whole. Many runners stop at the first failure."""
    return (
        bool(re.search(r"\d+ failed.* in [\d.]+s", run.printed))
        and "stopping after" not in run.printed
    )


def _is_adopted(test: FileDiff, text: str | None, signs: dict[str, list[str]]) -> bool:
    """Whether the user's file has this part of the test, though perhaps edited."""
    if text is None or test.is_new:
        return text is not None
    own, lines = signs.get(test.name, []), {line.strip() for line in text.split("\n")}
    declarations = [line for line in own if _DECLARES_A_TEST.search(line)]
    if declarations and lines.issuperset(declarations):
        return True
    return 2 * len(lines.intersection(own)) > len(set(own))


async def service_on_disk(
    access: ReadAccess, folder: Path, launch: Launch, version: Version, programs: Sequence[Path]
) -> ProofService:
    """A service on the working tree as it is now. It works in `folder`."""
    sandbox = await CodexSandbox.open(access, await open_reader(access, folder), launch, version)
    return await ProofService.open(sandbox, programs, sandbox.copies.disk)
