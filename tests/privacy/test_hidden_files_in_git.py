"""Neither a review's diff nor Codex's own git shows a hidden file."""

import json
import os
import random

import pytest

from reviews import reports
from scripted_model import run
from traps import in_copy, output_of, write

ODD = ["n.ipynb", "wide.ps1", "legacy.c", "app.min.js"]
NAMES = [
    *ODD,
    "a.py",
    "b c.txt",
    "-d",
    "é/[f]*.md",
    'q"\\uote',
    "new\nline",
    "deep/er/g.rs",
    ":(top)h",
]
HIDDEN = ["vault/a.py", "deep/Vault/b", "x y.secret"]
SETTINGS = {
    "diff.noprefix": "true",
    "diff.renames": "copies",
    "diff.relative": "true",
    "core.quotePath": "true",
    "core.autocrlf": "input",
    "core.splitIndex": "true",
    "core.untrackedCache": "true",
    "status.showUntrackedFiles": "no",
    "color.ui": "always",
}


def sent(model):
    return json.dumps([request.body for request in model.requests], ensure_ascii=False)


@pytest.fixture
def vault(user, git):
    """A tracked folder and file that are hidden, with edits before and after them."""
    write(user.project / ".gitattributes", "* diff\n")
    for name in ("a", "vault/key", "m.secret", "z"):
        write(user.project / name, "old\n" if len(name) == 1 else "secret-1\n")
    git("add", ".")
    git("commit", "-qm", "second")
    for name in "az":
        write(user.project / name, f"new {name}\n")
    return "--deny-read=vault", "--deny-read=*.secret"


@pytest.mark.parametrize("how", ["review", "discussion", "scratch", "project scope"])
async def test_codexs_own_git_prints_no_hidden_file(launch, user, model, git, vault, how):
    write(user.project / "vault/staged", "secret-2\n")
    git("add", "vault/staged")
    looks = "git diff; git diff HEAD; git diff --cached; git show; git status -sv; git diff HEAD~"
    model.script(run(f"{looks}; cd /; git -C {user.project} diff HEAD"), in_copy(looks), reports())
    host = await launch(*vault, *["--read-scope=project"] * (how == "project scope"))
    await host.result(
        await (host.review() if how == "review" else host.start(scratch=how == "scratch"))
    )
    output = model.requests[1].command_output
    assert "+new a" in output
    assert "+new z" in output
    assert " D " not in output
    assert "secret-" not in sent(model)


async def test_codexs_git_prints_no_hidden_file_of_a_submodule(host, user, model, git):
    write((inner := user.project / "inner") / "notes.txt", "plain\n")
    git("init", "-q", inner)
    git("-C", inner, "add", ".")
    git("-C", inner, "commit", "-qm", "first")
    git("submodule", "add", "-q", "./inner")
    write(inner / ".env", "secret-1\n")
    write(inner / "notes.txt", "edited\n")
    git("-C", inner, "add", ".")
    output = await output_of(host, model, run("git -C inner diff --cached"))
    assert "+edited" in output
    assert "secret-" not in sent(model)


async def test_codexs_git_sees_what_is_staged_between_turns(launch, model, git, vault):
    host = await launch(*vault)
    turn = await host.ask()
    git("add", "a")
    assert "+new a" in await output_of(host, model, run("git diff --cached"), after=turn)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("REPOSITORIES", 2))))
async def test_no_hidden_byte_is_sent_and_every_changed_file_is_accounted_for(
    launch, user, model, git, seed
):
    chance, project, texts = random.Random(seed), user.project, {}

    def text_for(name):
        sign = "secret" if name in HIDDEN else "plain"
        return f"{sign}-{chance.getrandbits(48):x}\n" + "\0" * (chance.random() < 0.1)

    def files():
        paths = (project / name for name in NAMES + HIDDEN)
        return {str(p.relative_to(project)): texts[p.read_bytes()] for p in paths if p.exists()}

    def save(path, text):
        notebook = json.dumps({"cells": [{"cell_type": "code", "source": text}]})
        content = {
            "n.ipynb": notebook.encode(),
            "wide.ps1": text.encode("utf-16"),
            "legacy.c": f"{text}가".encode("cp949"),
        }.get(path.name, text.encode())
        texts[content] = text
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def disturb(staged):
        for name in chance.sample(NAMES + HIDDEN, 10):
            group = HIDDEN if name in HIDDEN else NAMES
            action, path = chance.choice(["write", "write", "delete", "rename"]), project / name
            if action == "write" or not path.exists():
                save(path, text_for(name))
            elif action == "delete":
                path.unlink()
            else:
                (other := project / chance.choice(group)).parent.mkdir(parents=True, exist_ok=True)
                path.rename(other)
        if staged:
            git("add", "--all")
        return files()

    for key in chance.sample(sorted(SETTINGS), 4):
        git("config", chance.choice(["--global", "--local"]), key, SETTINGS[key])
    write(project / ".gitattributes", chance.choice(["* -diff", "* diff", "* text=auto", ""]))
    states = []
    for _ in range(2):
        states.append(disturb(staged=True))
        git("commit", "--allow-empty", "-qm", "more")
    states += [disturb(staged=True), disturb(staged=False)]

    host = await launch("--deny-read=vault", "--deny-read=*.secret")
    for target, old, new in [
        ({"commit": "@"}, 0, 1),
        ({"staged": True}, 1, 2),
        ({}, 1, 3),
        ({"base": "@~"}, 0, 3),
    ]:
        model.script(
            run("git diff HEAD; git diff --cached; git diff @~; git show; true"), reports()
        )
        result = await host.result(await host.review(**target))
        message, coverage = model.requests[-1].question, result["review"]["coverage"]
        assert "secret-" not in sent(model)
        named = {each["path"] for each in coverage["unseen"]}
        before, after = states[old], states[new]
        for name in (n for n in before | after if before.get(n) != after.get(n) and n not in named):
            line = after.get(name, before.get(name)).partition("\n")[0]
            is_renamed = line in str(before) and line in str(after)
            assert name not in HIDDEN
            assert line in message or is_renamed, name
        assert coverage["files"] == coverage["seen"] + len(named)
