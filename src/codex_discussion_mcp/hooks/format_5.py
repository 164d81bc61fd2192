"""Converts a session's state as release 0.5 saved it, so that a session survives an upgrade."""

from dataclasses import asdict

from codex_discussion_mcp.hooks.calls import EVERYTHING
from codex_discussion_mcp.hooks.state import PLAN, AgentSession, CallsSoFar, OpenFinding, Subject
from codex_discussion_mcp.hooks.task import Task
from codex_discussion_mcp.util.wire import Json

# The fields of a checkpoint that are the same in both formats.
_UNCHANGED_FIELDS = ("seen", "reviewed", "baseline", "shelved", "positions", "carried")


def from_format_5(old: Json) -> Json:
    """Return an old `session.json` in the current format. The snapshots need no conversion."""
    edited = [edit["path"] for edit in old["edits"]]
    # "calls" has the tool calls that had not ended. Those may have changed any file.
    touched = [EVERYTHING] if old["calls"] else edited
    session = AgentSession(
        phase="working" if old["is_in_turn"] else "idle",
        prompt_id=old["prompt_id"],
        activity=CallsSoFar(
            since=old["began_at"], touched=touched, edited=edited, has_run_a_command=True
        ),
        subjects={PLAN: _subject_from_gate(old["plan"])},
        task=Task(old["task"], old["reviewed_parts"], old["plan_text"], old["last_said"]),
    )
    checkpoints = {}
    for root, checkpoint in old["checkpoints"].items():
        checkpoints[root] = {name: checkpoint[name] for name in _UNCHANGED_FIELDS}
        # Release 0.5 marked work as reviewed when its review began, and kept the review's old and
        # new state in `in_review`. Taking the old state makes the work unreviewed again.
        if checkpoint["in_review"]:
            checkpoints[root]["reviewed"] = checkpoint["in_review"][0]
        session.subjects[root] = _subject_from_gate(checkpoint["gate"])

    numbers = []
    for subject in session.subjects.values():
        numbers += [int(finding_id[1:]) for finding_id in subject.standing]  # "F7" gives 7.
    session.last_number = max(numbers, default=0)
    return {"session": asdict(session), "checkpoints": checkpoints, "transcript_offset": 0}


def _subject_from_gate(gate: Json) -> Subject:
    """Convert a "gate", which is the old format's record of a plan's or a checkout's findings."""
    subject = Subject(discussion_id=gate["discussion_id"], dismissals=gate["dismissals"])
    for finding_id, title in gate["standing"].items():
        times_sent = gate["times_sent"].get(finding_id, 0)
        is_serious = finding_id in gate["open_ids"]
        subject.standing[finding_id] = OpenFinding(
            title, path="", is_serious=is_serious, times_sent=times_sent
        )
    return subject
