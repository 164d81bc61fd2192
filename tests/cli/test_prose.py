"""A model's text reaches the screen as written, and never steers the terminal."""

import io
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from codex_discussion_mcp.cli.output.prose import Prose

COLOUR = re.compile(r"\x1b\[[\d;]*m")
PLACE = "src/billing/invoices/late_payment_reminders.py:1234"
PIECES = [
    *(
        "\n",
        "\n\n",
        " ",
        "    ",
        "\t",
        "\r",
        "> ",
        "- ",
        "1. ",
        "7. ",
        "# ",
        "```",
        "```py x",
        "~~",
    ),
    *("|", "| a | b |\n| - | - |\n", "`", "*", "**", "_", "__", "\\", "---", "===", "![", "[x]: "),
    *("[", "]", "(", ")", "<", ">", "https://x/%1B%5B2J", "&#27;", "&#x202e;", "\x1b[2J", "\x9b"),
    *("word", "42", "한글", PLACE, "> " * 30),
]


def drawn(source, width=80):
    console = Console(file=io.StringIO(), width=width, force_terminal=True)
    console.print(Prose(source))
    return COLOUR.sub("", console.file.getvalue())


@pytest.mark.parametrize(
    "line",
    [
        "See pkg/__init__.py:1 and _private_.",
        "Use *args, **kwargs and x**2, in src/**/*.py or a/**/b/**/c.",
        "rows[i](x), ![a](b) and [한글](src/한글.py 'title')",
        "<https://x/%1B%5B2J> List<String> &amp; ~~a~~",
        r"C:\_x\*.py and \d+\.\d+",
        "[1]: https://example.invalid",
    ],
)
def test_a_line_stays_as_it_is(line):
    assert drawn(line).strip() == line


def test_bold_and_code_are_drawn():
    assert drawn("**Risk:** `a**b**`, **`c` d** and **중요**합니다").strip() == (
        "Risk: a**b**, c d and 중요합니다"
    )


@pytest.mark.parametrize("prefix", ["", "> "])
@pytest.mark.parametrize("columns", [1, 2, 4, 30])
def test_no_table_cuts_a_citation(columns, prefix):
    rows = [
        ["Head"] * (columns + 1),
        ["-"] * (columns + 1),
        [*["some more words " * 3] * columns, PLACE],
    ]
    shown = drawn("\n".join(f"{prefix}| {' | '.join(row)} |" for row in rows))
    assert PLACE in shown
    assert "| - |" not in shown


def test_a_list_keeps_its_numbers():
    assert re.findall(r"\d", drawn("1. a\n3. b\n7. c")) == ["1", "3", "7"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.sampled_from([20, 80]))
def test_any_text_keeps_its_letters_and_has_no_control_character(source, width):
    shown = drawn(source, width)
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown)
    without_languages = re.sub(r"(```|~~~)[^\n]*", "", source)
    lost = Counter(without_languages) - Counter(shown)
    assert [character for character in lost if character.isalnum()] == []
