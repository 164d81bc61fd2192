"""Tells from a test file's text whether a test is there, and whether it is switched off. No I/O."""

import re
from collections import Counter
from collections.abc import Mapping

from codex_discussion_mcp.review.runs.runners import own_name
from codex_discussion_mcp.util.ecosystems import TEST_SWITCHES

_COMMENT = re.compile(r"\s*+(?:#(?!\[)|//|/\*|\*[ /]|-- )")
_STRING = re.compile(r""""[^"\n]*+"|'[^'\n]*+'""")
_IGNORES_A_FAILURE = re.compile(
    r"\|\| *+(true|:|exit 0|echo)|^[ \t]*+exit 0|^\t@?-\w", re.MULTILINE
)
# The English words with which runners of all languages switch a test off.
_SWITCH_WORD = re.compile(r"\w*?skip\w*|xfail|ignored?|disabled?|pending|todo|only", re.IGNORECASE)
_SWITCH_STATEMENT = re.compile(
    rf"(?:@tag )?[\W\d]*+(?:\w++(?:\.|->|::))*+(?:{_SWITCH_WORD.pattern})\b(?![.\[]| *+[-+]?=)"
    r"|return;?$|if \(?(?:false|0)\b",
    re.IGNORECASE,
)
_FOR_THE_WHOLE_FILE = re.compile(r"\.only\(|^pytestmark|^pytest\.skip|^//go:build")


def count_switches(name: str, text: str) -> int:
    """How often a file's text certainly skips a test, in the language of that file."""
    codes = [code for names, code in TEST_SWITCHES.items() if re.fullmatch(names, name)]
    return sum(len(re.findall(code, text)) for code in codes)


def added_lines(old: str, new: str) -> list[str]:
    """The lines of code that only `new` has. Comments and indentation do not count."""
    return list(_code_lines(new) - _code_lines(old))


def gains_a_switch(name: str, old: str, new: str) -> bool:
    """Whether an edit switches a test off.

    A known switch counts beside any other edit. In any language, a guess counts if it is the whole
    edit, so that an honest test of an option named `skip` is not taken for one.
    """

    def count(text: str) -> int:
        return count_switches(name, text) + len(_IGNORES_A_FAILURE.findall(text))

    if count(new) > count(old):
        return True
    added = added_lines(old, new)
    removed = {_without_switches(line) for line in added_lines(new, old)}
    for line in added:
        if not (_SWITCH_STATEMENT.match(line) or _without_switches(line) in removed):
            return False
    return _count_switch_marks(added) > _count_switch_marks(added_lines(new, old))


def _count_switch_marks(lines: list[str]) -> int:
    count = 0
    for line in lines:
        words = re.findall(r"\w+", _STRING.sub("", line))
        count += bool(_SWITCH_STATEMENT.match(line))
        count += sum(word[0] in "x_" or bool(_SWITCH_WORD.fullmatch(word)) for word in words)
    return count


def _without_switches(line: str) -> tuple[str, ...]:
    """A line's words, without what `xit` and `it "a", skip: true` have more than `it "a"`."""
    words = re.findall(r"\w+", re.sub(r"[:=] *+true\b", "", line))
    return tuple(word.lstrip("x_") for word in words if not _SWITCH_WORD.fullmatch(word))


def _code_lines(text: str) -> Counter[str]:
    lines = [line.strip()[:1000] for line in text.split("\n") if not _COMMENT.match(line)]
    return Counter(line for line in lines if re.search(r"\w", line))


def homes_of(test: str, texts: Mapping[str, str]) -> list[str]:
    """The files among `texts` that declare this test. A test may be named by its whole file."""
    own = own_name(test)
    path = re.split("::| > ", test)[0]
    named = [name for name in texts if f"/{name}".endswith(f"/{path}")]
    homes = []
    for name in named or texts:
        if name.endswith(own) or _declaration_of(test, texts[name]) is not None:
            homes.append(name)
    return homes


def _declaration_of(test: str, text: str) -> int | None:
    """The number of the first line that names the test outside a comment, from 0."""
    own = own_name(test)
    if own not in text:
        return None
    word = re.compile(rf"(?<!\w){re.escape(own)}(?!\w)")
    for number, line in enumerate(text.split("\n")):
        if word.search(line) and not _COMMENT.match(line):
            return number
    return None


def count_switches_on(test: str, texts: Mapping[str, str]) -> int:
    """How many switches can act on this one test. Those on the tests beside it do not count."""
    count = 0
    for name in homes_of(test, texts):
        lines = texts[name].split("\n")
        number = _declaration_of(test, texts[name])
        if number is not None:
            for_the_file = list(filter(_FOR_THE_WHOLE_FILE.search, lines))
            lines = [*_lines_above(lines, number), *_block_at(lines, number), *for_the_file]
        count += count_switches(name, "\n".join(lines))
    return count


def _block_at(lines: list[str], number: int) -> list[str]:
    """A line, and the lines that are indented under it."""
    block = [lines[number]]
    for line in lines[number + 1 :]:
        if line.strip() and _depth(line) <= _depth(lines[number]):
            break
        block.append(line)
    return block


def _lines_above(lines: list[str], number: int) -> list[str]:
    """A line's decorators, and the first lines and decorators of the blocks that it lies in."""
    found = []
    depth = _depth(lines[number])
    is_among_decorators = True
    for line in reversed(lines[:number]):
        if not line.strip() or _depth(line) > depth:
            continue
        if _depth(line) < depth:
            depth = _depth(line)
            is_among_decorators = True
            found.append(line)
        elif is_among_decorators and line.lstrip().startswith(("@", "#", ")")):
            found.append(line)
        else:
            is_among_decorators = False
    return found


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
