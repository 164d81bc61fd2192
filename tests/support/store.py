import sqlite3
import uuid
from contextlib import closing
from pathlib import Path


def multiply(user, thread_id, times):
    """Copies a thread's file and its row, as newer threads: making them would take minutes."""
    (index,) = user.codex_home.glob("state_*.sqlite")
    with closing(sqlite3.connect(index)) as database, database:
        database.row_factory = sqlite3.Row
        row = dict(database.execute("SELECT * FROM threads WHERE id = ?", [thread_id]).fetchone())
        path = row["rollout_path"]
        text = Path(path).read_text()
        for _ in range(times):
            row |= {"id": str(uuid.uuid4()), "updated_at_ms": row["updated_at_ms"] + 7}
            row["rollout_path"] = path.replace(thread_id, row["id"])
            Path(row["rollout_path"]).write_text(text.replace(thread_id, row["id"]))
            marks = ",".join("?" * len(row))
            database.execute(f"INSERT INTO threads VALUES ({marks})", [*row.values()])
