"""Reads the state of a session that was open when release 0.5 was upgraded."""

from dataclasses import asdict

from codex_discussion_mcp.hooks.calls import EVERYTHING
from codex_discussion_mcp.hooks.state import PLAN, Activity, Session, Standing, Subject
from codex_discussion_mcp.hooks.task import Task
from codex_discussion_mcp.util.wire import Json

_UNCHANGED_FIELDS = ("seen", "reviewed", "baseline", "shelved", "positions", "carried")


def from_format_5(old: Json) -> Json:
    """The same state in today's form. The snapshots that it names are unchanged."""
    edited = [edit["path"] for edit in old["edits"]]
    touched = [EVERYTHING] if old["calls"] else edited
    session = Session(
        phase="working" if old["is_in_turn"] else "idle",
        prompt_id=old["prompt_id"],
        activity=Activity(old["began_at"], [], touched, edited, has_run_a_command=True),
        subjects={PLAN: _subject(old["plan"])},
        task=Task(old["task"], old["reviewed_parts"], old["plan_text"], old["last_said"]),
    )
    checkpoints = {}
    for root, point in old["checkpoints"].items():
        checkpoints[root] = {name: point[name] for name in _UNCHANGED_FIELDS}
        if point["in_review"]:
            checkpoints[root]["reviewed"] = point["in_review"][0]
        session.subjects[root] = _subject(point["gate"])
    ids = [name for subject in session.subjects.values() for name in subject.standing]
    session.last_number = max((int(name[1:]) for name in ids), default=0)
    return {"session": asdict(session), "checkpoints": checkpoints, "transcript_offset": 0}


def _subject(gate: Json) -> Subject:
    subject = Subject(discussion_id=gate["discussion_id"], dismissals=gate["dismissals"])
    for name, title in gate["standing"].items():
        times_sent = gate["times_sent"].get(name, 0)
        subject.standing[name] = Standing(title, "", name in gate["open_ids"], times_sent)
    return subject
