"""A reviewer gets what a person would have, in the user's language, and nothing twice."""

import pytest

from reviews import brief_in, files_in, finding, reports
from traps import write


@pytest.fixture
def committed(user, git, model):
    model.default = reports()

    def committed(files):
        for name, text in files.items():
            write(user.project / name, text)
        git("add", ".")
        git("commit", "-qm", "more")

    return committed


async def test_each_line_of_the_new_side_has_its_number(rounds, user, model, changed):
    write(user.project / "new.py", "".join(f"line {n}\n" for n in range(1, 500)))
    await rounds()
    assert "\n437 +line 437\n" in model.requests[0].question
    assert "\n1  alpha\n-beta\n2 +gamma\n" in model.requests[0].question


async def test_a_prompt_names_only_what_its_thread_has(rounds, model, committed):
    committed({"notes.txt": "new\n"})
    await rounds(commit="HEAD", prove=True)
    told = "".join([*model.requests[0].texts("developer"), model.requests[0].question])
    for absent in ("read_file", "on disk differ", "scratch: true", "was left out", "notSent"):
        assert absent not in told


async def test_the_language_is_the_setting_then_the_rules_then_the_callers(
    rounds, user, model, committed
):
    async def asked(**arguments):
        write(user.project / "notes.txt", "changed\n")
        await rounds(**arguments)
        return model.requests[-1].question.partition("Write the texts of your answer ")[2]

    assert (await asked()) == ""
    assert (await asked(instructions="동시성만")).startswith(
        "in the language of the caller's own words above."
    )
    assert (await asked(task="고쳐 줘")).startswith("in the language of the task.")
    committed({"AGENTS.md": "리뷰는 한국어로.", "notes.txt": "one"})
    assert (await asked(task="Fix it")).startswith(
        "in the language that the project's rules ask for"
    )
    committed({".codex-discussion.toml": '[review]\nlanguage = "Chinese"', "notes.txt": "two"})
    assert (await asked()).startswith("in Chinese")
    write(user.home / ".config/codex-discussion/policy.toml", '[review]\nlanguage = "Korean"')
    assert (await asked()).startswith("in Korean")


async def test_a_further_round_gets_only_what_has_changed(rounds, user, model, git):
    lines = [f"value_{number} = compute({number})\n" for number in range(800)]
    write(user.project / "a.py", "".join(lines))
    model.default = reports(finding(path="a.py", body="Because. " * 50))
    turn = await rounds(task="Add the values.")
    write(user.project / "a.py", "".join([*lines[:400], "mended\n", *lines[401:]]))
    await rounds(turn)
    assert len(model.requests[1].question) < 6000
    assert "401 +mended" in model.requests[1].question

    await rounds(turn, paths="a.py")
    assert files_in(model.requests[-1]) == ["a.py"]


async def test_a_round_whose_earlier_commit_is_gone_gets_the_whole_diff(
    rounds, user, model, committed, git
):
    git("switch", "-qc", "work")
    committed({"a.py": "first\n"})
    await rounds(base="main")
    write(user.project / "a.py", "second\n")
    git("commit", "-qa", "--amend", "--no-edit")
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "-q", "--prune=now")
    assert (await rounds(after=True))["exit"] == 0
    assert "1 +second" in model.requests[-1].question


async def test_a_commit_comes_with_its_message_and_no_word_about_a_clean_disk(
    rounds, model, changed
):
    changed("commit", "-qam", "Cannot fail")
    await rounds(commit="HEAD")
    assert brief_in(model.requests[-1])["commitMessages"] == ["Cannot fail"]
    assert "files on disk differ" not in model.requests[-1].question


async def test_only_a_proof_turn_has_proof_in_its_answers_form(rounds, model, faulty):
    model.default = reports()
    for prove in (False, True):
        await rounds(prove=prove)
        assert ('"endLine": 4, "proof": null}' in model.requests[-1].question) == prove
