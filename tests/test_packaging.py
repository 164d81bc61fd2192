import json

import lock_wheels


def test_the_flakes_lock_is_current():
    lock = json.loads(lock_wheels.LOCK.read_text())
    locked = {
        (system, wheel["file"], wheel["sha256"])
        for system, wheels in lock.items()
        for wheel in wheels.values()
    }
    resolved = {(system, w["file"], w["sha256"]) for system, _, w in lock_wheels.resolve()}
    assert locked == resolved, "run: uv run scripts/lock_wheels.py"
