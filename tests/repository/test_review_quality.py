"""The script that scores reviews, on a made-up case."""

import json
import sys

import pytest

from reviews import finding, reports
from rig import REPOSITORY
from scripted_model import say
from traps import write

SCRIPT = REPOSITORY / "benchmarks/review_quality.py"


@pytest.mark.slow
def test_it_scores_by_place_and_resumes(cli, user, model, changed):
    write(user.project / "notes.txt", "alpha\n" + "gamma\n" * 50)
    changed("commit", "-qam", "second")
    base, head = changed("rev-parse", "HEAD~", "HEAD").split()
    defect = {"file": "notes.txt", "start_line": 2, "end_line": 2, "category": "correctness"}
    kinds = [("tp", "high"), ("tp", "low"), ("fp", "high")]
    case = {
        "pr_key": "case",
        "pr": {"repo": "https://example.invalid/owner/project", "base": base, "head": head},
        "findings": [defect | {"tp_fp": label, "severity": severity} for label, severity in kinds],
    }
    write(user.root / "golden/case.json", json.dumps(case))

    def score():
        folders = user.root / "golden", user.root, user.root / "out"
        return cli(*folders, "--", "--effort=high", command=[sys.executable, SCRIPT])

    model.script(say("Looks fine!"), reports(finding(line=2)))
    failed, first, again = score(), score(), score()
    assert failed.returncode == 1
    assert "Recall" not in failed.stdout
    assert first.stdout.startswith("This uses your Codex quota: 1 of 1")
    assert "1 of 1 (100%)" in first.stdout
    assert "1 of 1 (100%)" in again.stdout
    assert len(model.requests) == 2
    assert model.requests[-1].selection[1] == "high"
    saved = json.loads((user.root / "out/case.json").read_text())
    assert saved["findings"][0]["start_line"] == 2

    case["findings"][0] |= {"start_line": 40, "end_line": 40}
    write(user.root / "golden/case.json", json.dumps(case))
    assert "0 of 1 (0%)" in score().stdout
