"""The commands in the docs, run as they are written."""

import json
import os
import re
import textwrap
from pathlib import Path

import pytest

from host import COMMAND
from reviews import finding, proving, reports
from scripted_model import say
from traps import in_copy, write

DOCS = Path(__file__).parents[2] / "docs"
POINT = {"point": "pages.sh is correct", "status": "conceded", "by": "B", "earned": False}
CONCLUSION = {"points": [POINT | {"settleBy": "Try 11 items."}], "recommendation": "Round up."}


@pytest.fixture
def shell(cli, user):
    path = f"{Path(COMMAND).parent}{os.pathsep}{user.env['PATH']}"
    return lambda line, **env: cli("-ec", line, command=["bash"], env={"PATH": path} | env)


def test_the_worked_examples(shell, user, model, git):
    write(user.project / "pages.sh", "echo $(($1 / $2))\n")
    model.script(
        say("No. pages.sh:1 rounds down."),
        say("We differ: 11 items at 10 a page need 2 pages."),
        say("Then it is fine."),
        say(json.dumps(CONCLUSION)),
        in_copy("echo '# usage: pages.sh ITEMS SIZE' >> pages.sh"),
        say("Added."),
        *proving(
            "sh test_pages.sh",
            test="""echo '[ "$(sh pages.sh 11 10)" = 2 ]' > test_pages.sh""",
            fix="echo 'echo $((($1 + $2 - 1) / $2))' > pages.sh",
        ),
        reports(finding("The last page is lost", 1, path="pages.sh", proof="proof-1")),
        reports(),
        reports(finding("There is no way back", 1, path="plan.md", priority=0)),
        reports(),
        reports(finding("A size of 0 divides by zero", 1, path="pages.sh", priority=2)),
        say(json.dumps({"check": "refuted", "reason": "No caller passes 0."})),
    )
    blocks = re.findall(r"```console\n(.*?)```", (DOCS / "examples.md").read_text("utf-8"), re.S)
    steps, status = re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:], 0
    assert steps
    for line, _, shown in (step.partition("\n") for step in steps):
        done = shell(line.replace("$?", str(status)))
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        assert re.fullmatch(pattern, done.stdout, re.S), (line, done.stdout, done.stderr)
        status = done.returncode
        assert status in (0, 1), done.stderr


@pytest.mark.parametrize(
    ("answer", "status"), [(reports(), 0), (reports(finding()), 1), (say("Looks fine."), 2)]
)
def test_the_ci_job_sets_the_status(shell, user, model, git, answer, status):
    job = (DOCS / "reviews.md").read_text("utf-8").partition("name: Review\n")[2]
    review = textwrap.dedent(re.search(r"run: \|\n((?: {10}.*\n)+)", job)[1])
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    write(user.project / "notes.txt", "alpha\nchanged\n")
    git("commit", "-qam", "the pull request")
    git("checkout", "-q", "--detach")
    model.script(answer)
    output = user.root / "output"
    github = {"RUNNER_TEMP": str(user.root), "GITHUB_OUTPUT": str(output)}
    assert shell(review, GITHUB_BASE_REF="main", **github).returncode == 0
    assert "+changed" in model.requests[0].question
    (run,) = json.loads((user.root / "review.sarif").read_text("utf-8"))["runs"]
    assert len(run.get("results") or []) == (status == 1)
    given = output.read_text("utf-8").strip().removeprefix("status=")
    assert shell(re.search(r"run: (exit .*)", job)[1], STATUS=given).returncode == status
