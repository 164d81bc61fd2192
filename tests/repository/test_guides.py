"""The commands in the docs, run as they are written."""

import json
import os
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

import sample
from hook_events import PROMPT, STOP
from host import COMMAND
from reviews import finding, proving, reports
from rig import REPOSITORY
from scripted_model import say
from traps import in_copy, write

pytestmark = pytest.mark.slow

DOCS = REPOSITORY / "docs"
POINT = {"point": "pages.sh is correct", "status": "conceded", "by": "B", "earned": False}
CONCLUSION = {"points": [POINT | {"settleBy": "Try 11 items."}], "recommendation": "Round up."}


@pytest.fixture
def shell(cli, user):
    path = f"{Path(COMMAND).parent}{os.pathsep}{user.env['PATH']}"

    def shell(line, **env):
        env["PATH"] = path
        words = shlex.split(line)
        if words[0] == Path(COMMAND).name and not re.search(r"[|$>\n]", line):
            return cli(*words[1:], env=env)  # A fork saves the second that a start takes.
        return cli("-ec", line, command=["bash"], env=env)

    return shell


@pytest.fixture
def committer(git):
    git("config", "user.name", "test")
    git("config", "user.email", "test@example.invalid")


def test_the_guide_to_arguing(shell, model, git):
    model.script(
        say("No. pages.sh:1 rounds down."),
        say("We differ: 11 items at 10 a page need 2 pages."),
        say("Then it is fine."),
        say(json.dumps(CONCLUSION)),
        in_copy("echo '# usage: pages.sh ITEMS SIZE' >> pages.sh"),
        say("Added."),
    )
    run_console_blocks(DOCS / "argue.md", shell)


def test_the_guide_to_reviews(shell, user, model, git, committer):
    git("clone", "-q", ".", theirs := user.root / "theirs")
    write(theirs / "pages.sh", sample.FAULTY)
    for words in (["switch", "-qc", "paging"], ["add", "."], ["commit", "-qm", "Count pages"]):
        git("-C", theirs, *words)
    git("remote", "add", "origin", theirs)
    model.script(
        *proving(
            "sh test_pages.sh",
            test="""echo '[ "$(sh pages.sh 11 10)" = 2 ]' > test_pages.sh""",
            fix="echo 'echo $((($1 + $2 - 1) / $2))' > pages.sh",
        ),
        reports(finding("The last page is lost", 1, path="pages.sh", proof="proof-1")),
        reports(),
        reports(),
        reports(finding("There is no way back", 1, path="plan.md", priority=0)),
        reports(),
    )
    run_console_blocks(DOCS / "review.md", shell)


def test_the_guide_to_hooks(shell, hook, user, model, committer):
    run_console_blocks(DOCS / "hooks.md", shell)
    model.script(reports(finding("The last page is lost", 1, path="pages.sh")), reports())
    hook(PROMPT)
    shown = re.findall(r"```text\n(.*)\n", (DOCS / "hooks.md").read_text())
    for text, line in zip((sample.FAULTY, sample.FIXED), shown, strict=True):
        write(user.project / "pages.sh", text)
        assert hook(STOP)[1].startswith(line)


def run_console_blocks(page, shell):
    blocks = re.findall(r"```console\n(.*?)```", page.read_text("utf-8"), re.S)
    steps, status = re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:], 0
    assert steps
    for line, _, shown in (step.partition("\n") for step in steps):
        done = shell(line.replace("$?", str(status)))
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        assert re.fullmatch(pattern, done.stdout, re.S), (line, done.stdout, done.stderr)
        status = done.returncode
        assert status in (0, 1), done.stderr


def workflow():
    return re.search(
        r"```yaml\n(name: .*?)```", (DOCS / "reference/reviews.md").read_text("utf-8"), re.S
    )[1]


@pytest.mark.parametrize(
    ("answer", "more", "status"),
    [
        (reports(), "", 0),
        (reports(finding()), "", 1),
        (say("Looks fine."), "", 2),
        (reports(), " --run-tests", 1),
    ],
)
def test_the_ci_job_sets_the_status(shell, user, model, git, answer, more, status):
    review = textwrap.dedent(workflow().rpartition("run: |\n")[2]).strip() + more
    write(user.project / ".codex-discussion.toml", 'review.test_command = "grep beta notes.txt"')
    git("add", ".")
    git("commit", "-qm", "tests")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    write(user.project / "notes.txt", "alpha\nchanged\n")
    git("commit", "-qam", "the pull request")
    git("checkout", "-q", "--detach")
    model.script(answer)
    text = {"TITLE": "--help %s", "BODY": '"; touch ran; `touch ran` $(touch ran) 한국어'}
    summary = user.root / "summary.md"
    done = shell(review, GITHUB_BASE_REF="main", GITHUB_STEP_SUMMARY=str(summary), **text)
    assert done.returncode == status
    assert "+changed" in model.requests[0].question
    assert "\n\n".join(text.values()) in model.requests[0].question
    assert not (user.project / "ran").exists()
    assert done.stdout.startswith("::error") == bool(status)
    assert "Codex review" in summary.read_text("utf-8")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_ci_job_is_a_valid_workflow(cli):
    step = re.search(
        r"```yaml\n( +- name: Prepare.*?)```", (DOCS / "reference/reviews.md").read_text(), re.S
    )
    done = cli("-", command=["actionlint"], stdin=(workflow() + step[1]).encode())
    assert done.returncode == 0, done.stdout
