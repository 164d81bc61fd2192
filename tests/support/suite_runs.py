"""Runs of a test command, made from what it printed."""

from codex_discussion_mcp.review.runs.run import Run


def printing(text, status=1):
    return Run.of(text, status, seconds=0)


def pytest_run(*failing, passed=5, skipped=0, status=None, more=""):
    lines = [more, "=== short test summary info ==="]
    lines += [f"FAILED test_x.py::{name} - assert 0" for name in failing]
    lines.append(f"=== {len(failing)} failed, {passed} passed, {skipped} skipped in 0.1s ===")
    return printing("\n".join(lines), int(bool(failing)) if status is None else status)


GREEN = pytest_run()
CRASH = printing("No module named missing_runner")
