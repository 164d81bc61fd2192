"""The tools `proof_test` and `proof_fix`, with which the model submits a proof.

The model edits its own copy of the project. Each tool takes the edits so far as a diff, runs the
proof's command on a fresh copy, and tells the model the result.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.git.diffs import parse_diff
from codex_discussion_mcp.review.evidence import Captured, Proof
from codex_discussion_mcp.review.proofs.prover import WITHOUT_FIX, Prover, Runs
from codex_discussion_mcp.review.runs.run import InconclusiveError, Run
from codex_discussion_mcp.sandbox.workspace import Edits, Workspace
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import Json, one_line

MAX_DIFF_CHARACTERS = 2**20
# Codex stores these definitions with a thread when it starts. An existing thread therefore keeps
# its old definitions after they are changed here.
TOOLS: list[Json] = [
    {
        "type": "function",
        "name": "proof_test",
        "description": "Only in a review that asks for proofs. Takes all your edits in the copy as "
        "the test, and runs `command` with them on a fresh copy. It should fail.",
        "inputSchema": {
            "type": "object",
            "properties": {"command": {"type": "string", "description": "A shell command."}},
            "required": ["command"],
        },
    },
    {
        "type": "function",
        "name": "proof_fix",
        "description": "Only in a review that asks for proofs. Takes your edits since proof_test "
        "as the fix, runs the command again, and gives the proof's status and name.",
        "inputSchema": {"type": "object", "properties": {}},
    },
]
TOOL_NAMES = {tool["name"] for tool in TOOLS}
_PASSES = "It passes, so it does not show the defect. Change the test, and call proof_test again."
_FAILS = "If it fails for the reason that you claim, make the fix and call proof_fix."
_HANGS = "If that hang is the defect, make the fix and call proof_fix. Otherwise run fewer tests."
_TRY_AGAIN = (
    "Your edits are still there. To change the fix, edit and call proof_fix again. To change a "
    "test, a snapshot or the command, undo the fix, make that change, and call proof_test again."
)
_BEFORE_CHANGE = {
    "passes": "The test passes before this change, so the change brought the defect in.",
    "fails": "The test fails before this change too. If for the same reason, the defect is older.",
    "notRun": "The test says nothing about the state before this change, which may lack that code.",
}


class _TestStep(NamedTuple):
    """What `proof_test` has taken, kept for the call of `proof_fix` that follows."""

    command: str
    edits: Edits
    run: Run | None  # None if the run was inconclusive.


class Capture:
    """Answers the proof tools for one Codex thread.

    The callback `keep` stores a finished proof and returns its name. `names` collects these names.
    """

    def __init__(
        self,
        prover: Prover,
        workspace: Workspace,
        keep: Callable[[Captured], Awaitable[str]],
    ) -> None:
        self._prover = prover
        self._workspace = workspace
        self._keep = keep
        self._test: _TestStep | None = None
        self.names: list[str] = []

    async def answer(self, call: ToolCalled) -> str:
        """Handle a call of either tool, and return the text for the model."""
        if call.name == "proof_fix":
            return await self._take_fix()
        command = call.arguments.get("command")
        if not isinstance(command, str):
            raise invalid("proof_test needs `command`, as one string.")
        return await self._take_test(command)

    async def _take_test(self, command: str) -> str:
        """Take all of the model's edits as the test, and run the command with them."""
        self._test = None
        edits = await self._edits(None)
        proof = Proof(command=command, test=edits.diff)
        description = _describe_edits("test", edits)
        try:
            run = await self._prover.run(proof)
        except InconclusiveError as error:
            self._test = _TestStep(command, edits, None)
            return f"{description} The run shows nothing. {error.reason}"
        self._test = _TestStep(command, edits, run)
        if run.passed:
            doubts = await self._prover.doubts_about_a_pass(proof, run)
            advice = [_PASSES, *doubts]
        elif run.ending == "timedOut":
            advice = [_HANGS]
        else:
            advice = [_FAILS]
        return _reply([description, run.how, *advice], {WITHOUT_FIX: run})

    async def _take_fix(self) -> str:
        """Take the edits since `proof_test` as the fix, then decide the proof and store it."""
        if not self._test:
            raise invalid("Call proof_test first, while the copy has the test and not yet the fix.")
        command, test, run = self._test
        fix = await self._edits(test)
        proof = Proof(command=command, test=test.diff, fix=fix.diff)
        replay, runs = await self._prover.prove(proof, run)
        name = await self._keep(Captured(proof=proof, replay=replay))
        self.names.append(name)
        sentences = [f"Status: {replay.status}. Name: {name}.", _describe_edits("fix", fix)]
        caveats = [f"Caveat: {caveat}" for caveat in replay.caveats]
        if replay.status != "proven":
            return _reply([*sentences, replay.reason or _PASSES, _TRY_AGAIN, *caveats], runs)
        self._test = None
        await self._workspace.reset()
        advice = f'Give the finding "proof": "{name}". Your copy is back in the reviewed state.'
        return _reply([*sentences, _BEFORE_CHANGE[replay.before_change], *caveats, advice], runs)

    async def _edits(self, since: Edits | None) -> Edits:
        """Return the model's edits after `since`, or all of them. Raise if they are too large."""
        edits = await self._workspace.edits(since)
        if edits.too_large or len(edits.diff) > MAX_DIFF_CHARACTERS:
            names = ", ".join(edits.too_large) or _files_in(edits)
            raise invalid(f"Your edits are over 1 MB. Remove what the test does not need: {names}")
        return edits


def _files_in(edits: Edits) -> str:
    names = [file.name for file in parse_diff(edits.diff)]
    return one_line(", ".join(names), 500) or "no file"


def _describe_edits(step: str, edits: Edits) -> str:
    """Tell the model which files were taken for `step`, which is "test" or "fix"."""
    text = f"The {step} has edits in: {_files_in(edits)}."
    if edits.ignored:
        names = one_line(", ".join(edits.ignored), 300)
        text += f" Not taken, since git ignores them: {names}. Rename any that the {step} needs."
    return text


def _reply(sentences: list[str], runs: Runs) -> str:
    """Return a tool's reply: the sentences, followed by the output of each run."""
    outputs = [f"{label}. {run.how} Output:\n{run.output}" for label, run in runs.items()]
    return "\n\n".join([" ".join(sentences), *outputs])
