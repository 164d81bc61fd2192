"""Which files Codex read, and which of its citations do not exist."""

from scripted_model import run, say
from traps import write


async def test_the_evidence_of_a_real_turn(host, user, model):
    write(user.project / "src/a b.py", "one\ntwo")
    model.script(
        run("cat notes.txt"),
        run("sed -n 1,5p 'a b.py'", workdir=str(user.project / "src")),
        run("cat notes.txt"),
        run("cat missing.txt"),
        say("See notes.txt:2, notes.txt:3, `src/a b.py:2` and gone.py:1 (gone.py:1) at 10:30."),
    )
    assert (await host.result(await host.start()))["evidence"] == {
        "filesRead": ["notes.txt", "src/a b.py"],
        "commandsRun": 4,
        "brokenCitations": ["notes.txt:3", "gone.py:1"],
    }


async def test_a_check_that_runs_out_of_time_says_so(launch, model):
    host = await launch(setup="timing.CITATIONS = 0")
    assert (await host.result(await host.start("gone.py:1")))["evidence"]["checkTimedOut"]
