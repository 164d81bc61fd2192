"""Which of an answer's citations do not exist."""

import os
import sys
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codex_discussion_mcp.discussion.citations import Checker
from policies import access_now
from traps import write


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = tmp_path_factory.mktemp("root").resolve() / "my project"
    for name in [
        *("src/a.py", "src/deep/my_b.py", "b.py", "docs/my notes.md", "문서/설계.md", "db"),
        *(
            "app/(shop)/[id]/page.tsx",
            "Makefile",
            "bin/run",
            "x.odd",
            "keys/k.py",
            "../out side.py",
        ),
    ]:
        write(project / name, "1\r\n2\r\n3")
    (project / "link.py").symlink_to(project.parent / "out side.py")
    (project / "alias.py").symlink_to(project / "keys/k.py")
    os.mkfifo(project / "pipe.txt")
    with (project / "huge.log").open("wb") as huge:
        huge.truncate(2**36)
    return project


@cache
def access(project):
    return access_now(project, deny_read=["**/keys"])


def broken(project, text):
    found = []
    Checker(access(project)).check(text, found)
    return found


@pytest.mark.parametrize(
    ("form", "path"),
    [
        *[
            (form, "src/a.py")
            for form in [
                *("See src/a.py:{}.", "(src/a.py:{})", "`src/a.py:{}`", "**src/a.py:{}**"),
                *("_src/a.py:{}_", "./src/a.py:{}:70", "src/a.py#L{}", "src/a.py:L{}"),
                *("ROOT/src/a.py:{}", "[a.py:{0}](ROOT/src/a.py:{0})", "[x](<ROOT/src/a.py#L{}>)"),
                *("[a.py:{}](src/a.py)", "[x](file://QUOTED/src/a.py#L{})", "【F:src/a.py†L{}】"),
                *("见src/a.py:{}中", "src/a.py:{}에서", r'{{"at":"x\nsrc/a.py:{}"}}'),
                *("[src/a.py:{}]", "| src/a.py:{} |", "src/a.py:{}: error"),
            ]
        ],
        ("a.py:{}", "a.py"),
        (r"deep/my\_b.py:{}", "deep/my_b.py"),
        ("in docs/my notes.md:{}", "docs/my notes.md"),
        ("문서/설계.md:{}", "문서/설계.md"),
        ("(app/(shop)/[id]/page.tsx:{})", "app/(shop)/[id]/page.tsx"),
        ("[p](ROOT/app/(shop)/[id]/page.tsx:{})", "app/(shop)/[id]/page.tsx"),
        *[(f"{name}:{{}}", name) for name in ("Makefile", "bin/run", "x.odd")],
    ],
)
def test_each_way_of_citing_is_checked(project, form, path):
    def cite(line):
        quoted = str(project).replace(" ", "%20")
        return form.format(line).replace("ROOT", str(project)).replace("QUOTED", quoted)

    assert broken(project, cite(3)) == []
    assert broken(project, cite(4)) == [f"{path}:4"]


def test_ranges_line_zero_and_missing_files(project):
    text = (
        "src/a.py:1-3 src/a.py:2\u20139 src/a.py#L1-L8 src/a.py:0 gone.rs:1 lib/gone.odd:2 "
        f"other_b.py:1 lib/a.py:1 {project}/gone:5-5"
    )
    assert broken(project, text) == [
        *("src/a.py:2-9", "src/a.py:1-8", "src/a.py:0", "gone.rs:1", "lib/gone.odd:2"),
        *("other_b.py:1", "lib/a.py:1", "gone:5"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        *("at 10:30, 9:15:59 or 2026-01-02T10:30", "a 16:9 ratio", "John 3:16", "items[1:20]"),
        *("http://example.com:8080/a.py:9", "https://x.test/o/r/blob/main/gone.py#L9"),
        *("[gone.py:9](https://x.test/gone.py#L9)", "localhost:3000/app.js:9", "[s](#L9)"),
        *("localhost:8080", "db:5432", "127.0.0.1:80", "[::1]:80", "api.example.com:443"),
        *("me@host.sh:22", "python:3.13", "node:20-slim", "library/redis:7", "Node.js:20"),
        *("registry.test/org/app.v2:1", "example.com/x/y.go:9", "self.items:9", "key:1"),
        *("/usr/lib/gone.py:9", "../gone.py:9", "~/gone.py:9", "$HOME/gone.py:9", ".../gone.py:9"),
        *("`PARENT/out side.py:9`", r"C:\code\gone.py:9", "[x](a%00b/c.py:1)"),
    ],
)
def test_what_is_no_citation_raises_no_alarm(project, text):
    assert broken(project, text.replace("PARENT", str(project.parent))) == []


def test_denied_outside_special_and_huge_files_are_not_opened(project):
    access(project)
    opened, listening = [], True
    sys.addaudithook(lambda event, args: listening and event == "open" and opened.append(args[0]))
    names = ["keys/k.py", "keys/gone.py", "alias.py", "link.py", "pipe.txt", "huge.log", "b.py"]
    found = broken(project, " ".join(f"{name}:9" for name in names))
    listening = False
    assert found == ["b.py:9"]
    assert [str(path) for path in opened] == [str(project / "b.py")]


@given(st.lists(st.sampled_from([*"[]()`:#L/._-~ \n\0%한", "a.py", ":1", "://", "x" * 300])))
def test_any_text_can_be_checked(project, pieces):
    assert broken(project, "".join(pieces) + "\n\ngone.py:1")[-1] == "gone.py:1"
