"""A finding's place is checked against the reviewed state."""

import json

import pytest

from host import latest
from reviews import finding, reports
from traps import write

COMMAND = "python3 -m unittest"


@pytest.fixture
def committed(user, git, model):
    model.default = reports()

    def committed(files):
        for name, text in files.items():
            write(user.project / name, text)
        git("add", ".")
        git("commit", "-qm", "more")

    return committed


async def test_citations_are_checked_against_the_reviewed_state(
    rounds, user, model, git, committed
):
    git("checkout", "-qb", "theirs")
    committed({"lib/add.sh": "one\ntwo\n"})
    git("checkout", "-q", "main")
    model.script(reports(finding(path="lib/add.sh", body="See lib/add.sh:2 and lib/add.sh:3.")))
    assert (await rounds(range="main..theirs"))["evidence"]["brokenCitations"] == ["lib/add.sh:3"]
    assert "The files on disk differ" in model.requests[-1].question


@pytest.mark.parametrize("spelling", ["b/lib/add.sh", "add.sh", "`lib\\add.sh`", "repo/Lib/add.sh"])
async def test_a_path_is_taken_as_models_spell_it_and_no_line_is_invented(
    rounds, user, model, git, spelling
):
    write(user.project / "lib/add.sh", "one\n")
    model.script(reports(finding(line=7400, path=spelling)))
    result = await rounds()
    (found,) = result["review"]["findings"]
    assert (found["path"], found["startLine"]) == ("lib/add.sh", 0)
    assert result["evidence"]["brokenCitations"] == ["lib/add.sh:7400"]


@pytest.mark.parametrize(
    "form", ["{project}/lib/x.py", "../lib/x.py", "b/lib/x.py", "{copy}/lib/x.py"]
)
async def test_a_path_is_given_from_the_project(rounds, user, model, git, form):
    write(user.project / "lib/x.py", "one\ntwo\n")
    write(user.project / "x.py", "a path in a copy ends like this one too\n")
    (user.project / "app").mkdir()
    copy = user.home / ".cache/codex-discussion/copies/abc/0/project"
    model.script(reports(finding(path=form.format(project=user.project, copy=copy))))
    result = await rounds(cwd=str(user.project / "app"))
    assert [(f["path"], f["inDiff"]) for f in result["review"]["findings"]] == [
        ("../lib/x.py", True)
    ]


@pytest.fixture
def review(host):
    async def review(after=None, **arguments):
        given = (latest(after) if after else {"testCommand": COMMAND}) | arguments
        return await host.result(await host.review(**given))

    return review


async def test_odd_files_keep_their_findings(rounds, user, model, git):
    write(user.project / "b/notes.txt", "a\nb\n")
    git("add", ".")
    git("commit", "-qm", "b")
    for name, text in {
        "notes.txt": "c\nd\n",
        "find-min.js": "a\n",
        "e.ipynb": '{"cells":[]}',
    }.items():
        write(user.project / name, text)
    model.script(reports(finding(path="b/notes.txt"), finding("Empty", 1, path="e.ipynb")))
    review = (await rounds())["review"]
    assert [each["path"] for each in review["findings"]] == ["b/notes.txt", "e.ipynb"]
    assert "find-min.js" not in [each["path"] for each in review["coverage"]["unseen"]]


async def test_a_finding_in_a_notebook_whose_cells_are_binary_is_kept(rounds, user, model, changed):
    cell = {"cell_type": "code", "source": ["\0" * 100], "metadata": {}, "outputs": []}
    write(user.project / "a.ipynb", json.dumps({"cells": [cell], "nbformat": 4}, indent=1))
    model.script(reports(finding(path="a.ipynb", line=90)))
    assert [each["path"] for each in (await rounds())["review"]["findings"]] == ["a.ipynb"]
