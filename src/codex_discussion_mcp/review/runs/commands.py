"""Finds the files that a shell command runs. No I/O."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from codex_discussion_mcp.util.ecosystems import INTERPRETER


def files_run_by(command: str) -> Iterator[str]:
    """Yield the programs and scripts whose exit status can become the command's exit status.

    For `sh check.sh && ./verify`, these are "sh", "check.sh" and "verify". A program whose output
    is piped or captured with `$(...)` is left out, as it is more likely the code under test.
    """
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True

    # These three describe the simple command that is being read, up to the next operator.
    programs: list[str] = []
    expects_program = True
    is_captured = False

    previous_word = ""
    with suppress(ValueError):  # shlex raises this for a quote that is not closed.
        for word in lexer:
            is_operator = not word.strip("();&|")
            follows_dash_c = previous_word.startswith("-") and previous_word.endswith("c")
            if is_operator:
                if word != "|" and not is_captured:
                    yield from programs
                programs = []
                expects_program = True
                is_captured = previous_word.endswith("$")
            elif expects_program and follows_dash_c:
                # The code after `sh -c` is a shell command, but the code after `python -c` is not.
                if programs and programs[-1].endswith("sh"):
                    yield from files_run_by(word)
            elif expects_program and not _is_option_or_assignment(word):
                programs.append(os.path.normpath(word))
                expects_program = word == "." or _is_an_interpreter(word)
            elif _is_an_interpreter(word):
                # An interpreter can be another program's argument, as in `timeout 5 sh check.sh`.
                expects_program = True
            previous_word = word
    yield from programs


def _is_option_or_assignment(word: str) -> bool:
    return bool(re.match(r"-|\w+=", word))


def _is_an_interpreter(word: str) -> bool:
    return bool(INTERPRETER.fullmatch(os.path.basename(word)))
