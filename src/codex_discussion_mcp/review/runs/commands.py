"""Finds the files that a shell command runs. No I/O."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from codex_discussion_mcp.util.ecosystems import INTERPRETER


def files_run_by(command: str) -> Iterator[str]:
    """The files whose own exit status can become the command's.

    One whose output is piped or captured is more likely the code under test.
    """
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found, is_program, is_captured, last = list[str](), True, False, ""
    with suppress(ValueError):  # A quote is not closed.
        for word in lexer:
            if not word.strip("();&|"):
                yield from [] if word == "|" or is_captured else found
                found, is_program, is_captured = [], True, last.endswith("$")
            elif is_program and last.startswith("-") and last.endswith("c"):
                # The code after `sh -c` is a command, and that after `python -c` is not.
                if found and found[-1].endswith("sh"):
                    yield from files_run_by(word)
            elif is_program and not re.match(r"-|\w+=", word):
                found.append(os.path.normpath(word))
                is_program = word == "." or _is_an_interpreter(word)
            else:  # As in `timeout 5 sh`.
                is_program |= _is_an_interpreter(word)
            last = word
    yield from found


def _is_an_interpreter(word: str) -> bool:
    return bool(INTERPRETER.fullmatch(os.path.basename(word)))
