"""Imports record.sqlite, the store of releases 0.3 and 0.4, which is called the record here.

The record keeps each turn as a set of named texts. The text named "turn" is the header: JSON with
the turn's status, usage and list of messages. "text:<id>" is the text of one message. Each
"fact:<name>" is a further detail, such as the branch, a patch or a round of a review.

The record is removed once its turns are committed to the current store.
"""

import base64
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from codex_discussion_mcp.util.wire import MALFORMED, Json

# The keys in a review's JSON that have another name in the current format.
_RENAMED_KEYS = {
    '"test_signs":': '"test_only_lines":',
    '"is_self_inflicted":': '"is_hidden_by_change":',
}
# The keys in a review's JSON that the current format does not store.
_DROPPED_KEYS = ("pending", "has_answer", "summary", "is_reviewed", "resolving", "withdrawing")
_SUFFIXES = ("", "-wal", "-shm")  # One SQLite database consists of up to three files.
# The errors that mean that the record is damaged. A missing table gives SQLITE_ERROR.
_DAMAGE_ERRORS = ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR")
# Selects the turns that the import must not overwrite: ended, and not rebuilt from Codex's history.
_TURNS_TO_KEEP = "SELECT turn FROM turns WHERE is_final AND NOT is_imported"


def import_record(file: Path, database: sqlite3.Connection) -> None:
    """Copy the turns in the record `file` into `database`.

    Call this inside a transaction, and under the writers' lock.
    """
    kept_turns = {turn for (turn,) in database.execute(_TURNS_TO_KEEP)}
    for turn, thread, thread_file, texts in _old_turns(file):
        if turn not in kept_turns:
            _import_turn(database, turn, thread, thread_file, texts)


def _old_turns(file: Path) -> Iterator[tuple[str, str, bytes | None, dict[str, str]]]:
    """Yield each turn's id, its thread's id, the path of that thread's file, and its named texts.

    From a damaged record, yield what can be read, and then rename the file to `*.damaged`. The
    remaining turns are later rebuilt from Codex's history.
    """
    try:
        with closing(sqlite3.connect(file)) as old:
            version = old.execute("PRAGMA user_version").fetchone()[0]
            if not version:  # The record has no tables.
                return
            for turn, thread, thread_file in old.execute("SELECT * FROM turns").fetchall():
                rows = old.execute("SELECT name, value FROM facts WHERE turn = ?", [turn])
                texts = {name: value.decode(errors="replace") for name, value in rows}
                yield turn, thread, thread_file, texts
    except sqlite3.DatabaseError as error:
        # Any other error, such as a lock or a failing disk, may be temporary.
        if error.sqlite_errorname not in _DAMAGE_ERRORS:
            raise
        for suffix in _SUFFIXES:
            with suppress(FileNotFoundError):
                os.rename(f"{file}{suffix}", f"{file}.damaged{suffix}")


def remove_record(file: Path) -> None:
    for suffix in _SUFFIXES:
        file.with_name(file.name + suffix).unlink(missing_ok=True)


def _import_turn(
    database: sqlite3.Connection, turn: str, thread: str, file: bytes | None, texts: dict[str, str]
) -> None:
    """Replace a turn's rows in `database` by those that its named texts convert to."""
    try:
        rows = list(_rows_of(thread, file, texts))
    except MALFORMED:  # A damaged turn is skipped, and later rebuilt from Codex's history.
        return
    database.execute("DELETE FROM turns WHERE turn = ?", [turn])
    for table, row in rows:
        values = [turn, *(_as_column(value) for value in row.values())]
        columns = ", ".join(["turn", *row])
        placeholders = ", ".join("?" for _ in values)
        database.execute(f"INSERT INTO {table} ({columns}) VALUES ({placeholders})", values)


def _as_column(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value)
    return value


def _rows_of(thread: str, file: bytes | None, texts: dict[str, str]) -> Iterator[tuple[str, Json]]:
    """Yield the table and the columns of each row that one turn's named texts convert to."""
    header = json.loads(texts["turn"])
    facts = {}
    for name, text in texts.items():
        if name.startswith("fact:"):
            facts[name.removeprefix("fact:")] = text

    turn_row: Json = {"thread": thread, "thread_file": file}
    turn_row |= _columns_from_header(header)
    turn_row |= _columns_from_facts(facts)
    yield "turns", turn_row

    for number, message in enumerate(header["messages"] or []):
        command = message["command"] or {}
        row = {key: message[key] for key in ("id", "kind", "is_finished", "files_read")}
        row["number"] = number
        row["text"] = texts.get(f"text:{message['id']}", "")
        row["is_compaction"] = message.get("is_compaction", False)
        row["command"] = command.get("line")
        row["exit_code"] = command.get("exit_code")
        yield "messages", row

    if "terms" in facts:
        yield "policies", {"policy": facts["terms"]}
    if "position" in facts:
        yield "positions", {"text": facts["position"]}
    if "patch" in facts:
        yield "patches", {"text": facts["patch"]}
    if "conclusion" in facts:
        yield "conclusions", {"conclusion": facts["conclusion"]}
    if "round" in facts:
        review = _converted_round(facts["round"])
        yield "reviews", {"round": review}
        if "baseline" in facts:
            # A damaged baseline is left out. The review's next round then sends its whole diff.
            with suppress(*MALFORMED):
                is_plan = review["target"].get("is_plan")
                yield "baselines", _baseline_row(facts["baseline"], is_plan)


def _columns_from_header(header: Json) -> Json:
    """Return the columns of the table `turns` that come from a turn's header."""
    selection = header["selection"] or {}
    outcome = header["outcome"] or {}
    kept = ("is_final", "warnings", "cancel_requested", "tokens", "limits", "interim_count")
    row = {key: header[key] for key in kept}
    row["model"] = selection.get("model")
    row["effort"] = selection.get("effort")
    row["status"] = outcome.get("status")
    if outcome.get("code"):
        row["error"] = {key: outcome[key] for key in ("code", "message", "details")}
    row["progress"] = {key: header[key] for key in ("activity", "began_at", "heard_at")}
    row["progress"]["threads"] = header.get("threads", "")
    row["has_messages"] = header["messages"] is not None
    return row


def _columns_from_facts(facts: dict[str, str]) -> Json:
    """Return the columns of the table `turns` that come from a turn's facts."""
    # A turn that concludes another discussion has a fact named "concludes <thread id>".
    judged = [name.split()[1] for name in facts if name.startswith("concludes ")]
    row: Json = {
        "branch": facts.get("branch"),
        "citations": facts.get("citations"),
        "folders": [],
        "first_turn": facts.get("first turn"),
        # A position is the caller's own view, which is sent in a second turn. Release 0.3 kept it
        # only in that turn's message, so it must be read from Codex's history.
        "needs_import": "first turn" in facts and "position" not in facts,
        "has_copy": "copy" in facts,
        "is_judge": bool(judged),
        "judged_thread": judged[0] if judged else None,
    }
    # "next turn" holds the state of a position that is not sent yet, or else the second turn's id.
    next_turn = facts.get("next turn")
    if next_turn in ("waiting", "sending"):
        row["position_state"] = next_turn
    elif next_turn:
        row["position_state"] = "sent"
        row["second_turn"] = next_turn
    return row


def _converted_round(text: str) -> Json:
    """Convert the JSON of a round, which is one turn of a review, to the current format."""
    # Replacing text can only hit a key, since the quotes would be escaped inside a JSON string.
    for old, new in _RENAMED_KEYS.items():
        text = text.replace(old, new)
    review: Json = json.loads(text)
    if "reviewers" not in review:
        review |= _reviewers_of_0_3(review)
    return {key: value for key, value in review.items() if key not in _DROPPED_KEYS}


def _reviewers_of_0_3(review: Json) -> Json:
    """Return the fields that a round of release 0.3 lacks, because it has no list of reviewers.

    The round gets a single reviewer, however many there were. The files whose review had not
    finished are listed as unseen.
    """
    resolving = review.get("resolving", [])
    withdrawing = review.get("withdrawing", {})
    ending = "running"
    if review.get("is_reviewed"):
        ending = "reviewed"
    elif review.get("has_answer"):
        ending = "failed"
    reviewer = {
        "rechecks": [*resolving, *withdrawing],
        "ending": ending,
        "summary": review.get("summary"),
        "withdrawn": withdrawing,
    }
    failed = [{"path": name, "reason": "failed"} for name in review.get("pending", [])]
    unseen = [*failed, *review.get("unseen", [])]
    return {"reviewers": [reviewer], "fixable": resolving, "unseen": unseen}


def _baseline_row(text: str, is_plan: object) -> dict[str, Any]:
    """Convert a baseline: the plan or the files that a round has reviewed."""
    if is_plan:
        return {"plan": text, "files": b"", "pack": b""}
    saved = json.loads(text)
    files = {}
    for hex_name, entry in saved["differing"]:
        name = os.fsdecode(bytes.fromhex(hex_name))
        files[name] = entry
    return {
        "commit_id": saved["commit"],
        "files": zlib.compress(json.dumps(files).encode()),
        "pack": base64.b64decode(saved.get("pack", "")),
    }
