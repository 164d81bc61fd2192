"""Reads a test file's text to see whether it declares a test, and whether it skips one. No I/O.

A switch is code that turns a test off, such as `@pytest.mark.skip`, `xit(` or `#[ignore]`.
"""

import re
from collections import Counter
from collections.abc import Mapping

from codex_discussion_mcp.review.runs.runners import name_in_source
from codex_discussion_mcp.util.ecosystems import TEST_SWITCHES

# The start of a comment line: "#", "//", "/*", "* " or "-- ". Rust's "#[ignore]" is not a comment.
_COMMENT = re.compile(r"\s*+(?:#(?!\[)|//|/\*|\*[ /]|-- )")
# A string literal on one line, in double or single quotes.
_STRING = re.compile(r""""[^"\n]*+"|'[^'\n]*+'""")
# Code that discards a failure: "|| true", a line "exit 0", or "-pytest" in a Makefile's recipe.
_IGNORES_A_FAILURE = re.compile(
    r"\|\| *+(true|:|exit 0|echo)|^[ \t]*+exit 0|^\t@?-\w", re.MULTILINE
)
# The English words with which runners of all languages switch a test off.
_SWITCH_WORD = re.compile(r"\w*?skip\w*|xfail|ignored?|disabled?|pending|todo|only", re.IGNORECASE)
# A line that looks like a switch in any language: "t.Skip()", "@tag :skip", "[Ignore]", a bare
# "return" or "if (false)". An assignment such as "skip = 3" does not match.
_SWITCH_STATEMENT = re.compile(
    rf"(?:@tag )?[\W\d]*+(?:\w++(?:\.|->|::))*+(?:{_SWITCH_WORD.pattern})\b(?![.\[]| *+[-+]?=)"
    r"|return;?$|if \(?(?:false|0)\b",
    re.IGNORECASE,
)
# A line that can turn off any test of its file, such as "it.only(" or "pytestmark = ...".
_FILE_WIDE_SWITCH = re.compile(r"\.only\(|^pytestmark|^pytest\.skip|^//go:build")


def count_switches(name: str, text: str) -> int:
    """Count the switches in `text` that are known for the language of the file `name`."""
    count = 0
    for name_pattern, switch_pattern in TEST_SWITCHES.items():
        if re.fullmatch(name_pattern, name):
            count += len(re.findall(switch_pattern, text))
    return count


def added_lines(old: str, new: str) -> list[str]:
    """Return the lines of code that only `new` has, ignoring comments and indentation."""
    return list(_code_lines(new) - _code_lines(old))


def gains_a_switch(name: str, old: str, new: str) -> bool:
    """Return whether editing the file `name` from `old` to `new` switches a test off.

    A switch that is known for the file's language always counts. Code that only looks like a
    switch counts if the edit adds nothing else. Otherwise an honest test of an option named `skip`
    would be taken for a switch.
    """

    def count_known(text: str) -> int:
        return count_switches(name, text) + len(_IGNORES_A_FAILURE.findall(text))

    if count_known(new) > count_known(old):
        return True

    added = added_lines(old, new)
    removed = added_lines(new, old)
    removed_words = {_words_without_switches(line) for line in removed}
    for line in added:
        if _SWITCH_STATEMENT.match(line):
            continue
        # A line that differs from a removed one by more than a switch is a real edit.
        if _words_without_switches(line) not in removed_words:
            return False
    return _count_likely_switches(added) > _count_likely_switches(removed)


def _count_likely_switches(lines: list[str]) -> int:
    """Count the statements and words that look like a switch, in any language."""
    count = 0
    for line in lines:
        if _SWITCH_STATEMENT.match(line):
            count += 1
        for word in re.findall(r"\w+", _STRING.sub("", line)):
            # A prefix can switch a test off too, as in `xit` or `_test_login`.
            if word[0] in "x_" or _SWITCH_WORD.fullmatch(word):
                count += 1
    return count


def _words_without_switches(line: str) -> tuple[str, ...]:
    """Return a line's words, less any that look like a switch.

    `it "a"`, `xit "a"` and `it "a", skip: true` all give ("it", "a").
    """
    words = re.findall(r"\w+", re.sub(r"[:=] *+true\b", "", line))
    return tuple(word.lstrip("x_") for word in words if not _SWITCH_WORD.fullmatch(word))


def _code_lines(text: str) -> Counter[str]:
    """Count each stripped line, leaving out comments and lines of punctuation only."""
    lines = [line.strip()[:1000] for line in text.split("\n") if not _COMMENT.match(line)]
    return Counter(line for line in lines if re.search(r"\w", line))


def files_declaring(test: str, texts: Mapping[str, str]) -> list[str]:
    """Return the files among `texts` that declare the test with this id.

    If the id begins with the path of one of the files, only that file is searched. An id can also
    be just a file's name, as when a whole test file fails to load.
    """
    test_name = name_in_source(test)
    path = re.split("::| > ", test)[0]
    files_at_path = [name for name in texts if f"/{name}".endswith(f"/{path}")]
    declaring = []
    for name in files_at_path or texts:
        if name.endswith(test_name) or _declaration_of(test, texts[name]) is not None:
            declaring.append(name)
    return declaring


def _declaration_of(test: str, text: str) -> int | None:
    """Return the index of the first line that names the test and is not a comment, or None."""
    test_name = name_in_source(test)
    if test_name not in text:
        return None
    whole_word = re.compile(rf"(?<!\w){re.escape(test_name)}(?!\w)")
    for number, line in enumerate(text.split("\n")):
        if whole_word.search(line) and not _COMMENT.match(line):
            return number
    return None


def count_switches_on(test: str, texts: Mapping[str, str]) -> int:
    """Count the switches that can turn off this test, leaving out those on neighbouring tests."""
    count = 0
    for name in files_declaring(test, texts):
        lines = texts[name].split("\n")
        number = _declaration_of(test, texts[name])
        if number is not None:
            file_wide = [line for line in lines if _FILE_WIDE_SWITCH.search(line)]
            lines = [*_lines_above(lines, number), *_block_at(lines, number), *file_wide]
        count += count_switches(name, "\n".join(lines))
    return count


def _block_at(lines: list[str], number: int) -> list[str]:
    """Return the line at index `number`, and the lines that are indented under it."""
    block = [lines[number]]
    for line in lines[number + 1 :]:
        if line.strip() and _indentation(line) <= _indentation(lines[number]):
            break
        block.append(line)
    return block


def _lines_above(lines: list[str], number: int) -> list[str]:
    """Return a line's decorators, and the header and decorators of each block that encloses it."""
    above = []
    depth = _indentation(lines[number])
    is_among_decorators = True
    for line in reversed(lines[:number]):
        if not line.strip() or _indentation(line) > depth:
            continue
        if _indentation(line) < depth:
            depth = _indentation(line)
            is_among_decorators = True
            above.append(line)
        elif is_among_decorators and line.lstrip().startswith(("@", "#", ")")):
            above.append(line)
        else:
            is_among_decorators = False
    return above


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
