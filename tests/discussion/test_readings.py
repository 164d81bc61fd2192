"""A reply tells Codex which of the files that it has seen have changed since."""

import os

import pytest

from scripted_model import run, say
from traps import write


def news_in(request):
    return [text for text in request.texts("user") if "<news>" in text]


@pytest.mark.parametrize("is_new_process", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_only_changed_files_that_codex_saw_are_named_and_only_once(
    launch, user, model, is_new_process
):
    seen = ["read.py", "한글.py", "searched.py", "cited.py", "attached.py"]
    for name in (*seen, "same.py", "unseen.py", ".env"):
        write(user.project / name, "old\n")
    host = await launch()
    steps = [run("cat read.py same.py 한글.py"), run("grep -c o searched.py .env | wc -l")]
    model.script(*steps, say("See cited.py:1."))
    turn = await host.ask(files=["attached.py"])
    write(user.project / "same.py", "old\n")
    await host.ask(after=turn)
    assert news_in(model.requests[-1]) == []

    for name in (*seen, "unseen.py", ".env"):
        write(user.project / name, "new\n")
    os.remove(user.project / "cited.py")
    if is_new_process:
        await host.close()
        host = await launch()
    await host.ask(after=turn)
    await host.ask(after=turn)
    (news,) = news_in(model.requests[-1])
    assert sorted(news.split('"')[1::2]) == sorted(seen)


@pytest.mark.slow
async def test_an_edit_while_codex_is_still_answering_is_named(host, user, model, gate):
    model.script(run("cat notes.txt"), gate.say("half", " and the rest"))
    turn = await host.start(position="I differ.")
    await host.read_until(turn, lambda page: "half" in str(page))
    write(user.project / "notes.txt", "new\n")
    gate.set()
    await host.result(turn)
    await host.ask(after=turn)
    assert '"notes.txt"' in news_in(model.requests[-1])[0]


@pytest.mark.slow
async def test_a_fork_of_an_earlier_turn_hears_of_the_commits_since_that_turn(host, model, git):
    first = await host.ask()
    git("commit", "--allow-empty", "-qm", "later")
    await host.ask(after=first)
    await host.ask(forkFrom=first["discussionId"], forkTurnId=first["turnId"])
    assert "HEAD has moved" in news_in(model.requests[-1])[-1]
