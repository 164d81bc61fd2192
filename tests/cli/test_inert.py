import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from codex_discussion_mcp.cli.output.inert import inert
from codex_discussion_mcp.util.wire import printable

PIECES = ["<b>", "![a](u)", "`", "``", "```", "~~~", "\n", "\n\n", "  ", "- ", "> ", "\\", "[a]("]
PIECES += [")", "|", "\n|-|-|\n", "x", "!", "[a]: ", "    ", '"', "\t", "\r\n", "\r", "::a::"]
PIECES += ["`|<b>`", "\n-|-", "\n"]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
render = MarkdownIt("commonmark").enable("table").render


@settings(max_examples=1000)
@given(texts)
@example("<b>")
@example("```\r\n```\r\n<b>")
@example("```\n```\r\r\n<b>")
@example("```\n```\r\u2028<b>")
@example("[a](`)<b>`")
@example("[a](\n`)<b>`")
@example("~~~|<b>\n-|-")
@example("```\n```\r<b>")
@example("`a|<b>`\n-|-")
@example("a|b\n-|-\nc\n`a|<b>`")
@example("- a\n  ```\n<b>")
@example("```\n     ```\n```\n<b>")
def test_no_html_and_no_image_is_rendered(text):
    html = render(printable("> " + inert(text).replace("\n", "\n> ")))
    assert "<b>" not in html
    assert "<img" not in html


@given(texts, st.integers(0, 40))
def test_a_growing_text_only_grows(text, cut):
    assert inert(text).startswith(inert(text[:cut], is_complete=False))


@pytest.mark.parametrize(
    "text",
    [
        "Use `List<T>`, **not** [it](a.py).",
        "```html\n<b>\n```",
        "`x | y` and `List<T>`",
        "| a | b |\n| - | - |\n| `p \\| q` | `z<T>` |",
    ],
)
def test_code_and_plain_markdown_stay_as_they_are(text):
    assert inert(text) == text
