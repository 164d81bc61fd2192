"""Takes over record.sqlite, the file in which releases 0.3 and 0.4 kept their turns as named texts.

The file is removed once its turns are committed to today's store.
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

_RENAMED_KEYS = {
    '"test_signs":': '"test_only_lines":',
    '"is_self_inflicted":': '"is_hidden_by_change":',
}
_DERIVED_KEYS = ("pending", "has_answer", "summary", "is_reviewed", "resolving", "withdrawing")
_SUFFIXES = ("", "-wal", "-shm")  # Of the files that make up one SQLite database.
_DAMAGE = ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR")  # The last one: a table is missing.
_DONE = "SELECT turn FROM turns WHERE is_final AND NOT is_imported"


def import_record(file: Path, database: sqlite3.Connection) -> None:
    """Call this in a transaction, under the writers' lock."""
    done = {turn for (turn,) in database.execute(_DONE)}
    for turn, thread, thread_file, texts in _old_turns(file):
        if turn not in done:
            _import_turn(database, turn, thread, thread_file, texts)


def _old_turns(file: Path) -> Iterator[tuple[str, str, bytes | None, dict[str, str]]]:
    """Each turn with its thread, the thread's file and its texts.

    A damaged record gives what can be read of it, and is then set aside. Its other turns are
    imported from Codex's threads.
    """
    try:
        with closing(sqlite3.connect(file)) as old:
            if not old.execute("PRAGMA user_version").fetchone()[0]:
                return
            for turn, thread, thread_file in old.execute("SELECT * FROM turns").fetchall():
                rows = old.execute("SELECT name, value FROM facts WHERE turn = ?", [turn])
                texts = {name: value.decode(errors="replace") for name, value in rows}
                yield turn, thread, thread_file, texts
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in _DAMAGE:  # A lock or a failing disk may pass.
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
    try:
        rows = list(_rows_of(thread, file, texts))
    except MALFORMED:  # It is damaged, so it will be imported from Codex's thread.
        return
    database.execute("DELETE FROM turns WHERE turn = ?", [turn])
    for table, row in rows:
        values = [json.dumps(v) if isinstance(v, dict | list) else v for v in row.values()]
        marks = ", ?" * len(row)
        database.execute(
            f"INSERT INTO {table} (turn, {', '.join(row)}) VALUES (?{marks})", [turn, *values]
        )


def _rows_of(thread: str, file: bytes | None, texts: dict[str, str]) -> Iterator[tuple[str, Json]]:
    header = json.loads(texts["turn"])
    facts = {name[5:]: text for name, text in texts.items() if name.startswith("fact:")}
    yield (
        "turns",
        {"thread": thread, "thread_file": file, **_from_header(header), **_details(facts)},
    )

    for number, message in enumerate(header["messages"] or []):
        command = message["command"] or {}
        row = {key: message[key] for key in ("id", "kind", "is_finished", "files_read")}
        row["number"] = number
        row["text"] = texts.get(f"text:{message['id']}", "")
        row["is_compaction"] = message.get("is_compaction", False)
        row["command"], row["exit_code"] = command.get("line"), command.get("exit_code")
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
        review = _round(facts["round"])
        yield "reviews", {"round": review}
        if "baseline" in facts:
            with suppress(*MALFORMED):  # The next round then sends its whole diff.
                yield "baselines", _baseline(facts["baseline"], review["target"].get("is_plan"))


def _from_header(header: Json) -> Json:
    selection, outcome = header["selection"] or {}, header["outcome"] or {}
    kept = ("is_final", "warnings", "cancel_requested", "tokens", "limits", "interim_count")
    row = {key: header[key] for key in kept}
    row["model"], row["effort"] = selection.get("model"), selection.get("effort")
    row["status"] = outcome.get("status")
    if outcome.get("code"):
        row["error"] = {key: outcome[key] for key in ("code", "message", "details")}
    row["progress"] = {key: header[key] for key in ("activity", "began_at", "heard_at")}
    row["progress"]["threads"] = header.get("threads", "")
    row["has_messages"] = header["messages"] is not None
    return row


def _details(facts: dict[str, str]) -> Json:
    judged = [name.split()[1] for name in facts if name.startswith("concludes ")]
    row: Json = {
        "branch": facts.get("branch"),
        "citations": facts.get("citations"),
        "folders": [],
        "first_turn": facts.get("first turn"),
        # Release 0.3 kept a position only inside the message that is in Codex's thread.
        "needs_import": "first turn" in facts and "position" not in facts,
        "has_copy": "copy" in facts,
        "is_judge": bool(judged),
        "judged_thread": judged[0] if judged else None,
    }
    following = facts.get("next turn")
    if following in ("waiting", "sending"):
        row["position_state"] = following
    elif following:
        row["position_state"], row["second_turn"] = "sent", following
    return row


def _round(text: str) -> Json:
    for old, new in _RENAMED_KEYS.items():  # Inside a string, JSON would have escaped the quotes.
        text = text.replace(old, new)
    review: Json = json.loads(text)
    if "reviewers" not in review:
        review |= _reviewers_of_0_3(review)
    return {key: value for key, value in review.items() if key not in _DERIVED_KEYS}


def _reviewers_of_0_3(review: Json) -> Json:
    """One reviewer stands for all of them, and the files of a failed one count as unseen."""
    resolving, withdrawing = review.get("resolving", []), review.get("withdrawing", {})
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


def _baseline(text: str, is_plan: object) -> dict[str, Any]:
    if is_plan:
        return {"plan": text, "files": b"", "pack": b""}
    saved = json.loads(text)
    files = {os.fsdecode(bytes.fromhex(name)): entry for name, entry in saved["differing"]}
    return {
        "commit_id": saved["commit"],
        "files": zlib.compress(json.dumps(files).encode()),
        "pack": base64.b64decode(saved.get("pack", "")),
    }
