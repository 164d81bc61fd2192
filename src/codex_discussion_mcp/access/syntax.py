"""Which patterns can be enforced. Light to import, since the flags are checked with it."""

import re


def check_pattern(pattern: str) -> str:
    pattern = pattern.strip()
    if not pattern or "\0" in pattern:
        raise ValueError("the pattern is blank, or has a NUL")
    if pattern.startswith("!"):
        raise ValueError(f"{pattern!r} is an exception, and a policy has none")
    if "{" in re.sub(r"\$\{\w+\}", "", pattern):
        raise ValueError(f"Codex does not expand the braces in {pattern!r}; give one glob for each")
    if re.search(r"[\[\]]", re.sub(r"\[!?[^/][^\]/]*\]", "", pattern)):
        raise ValueError(f"{pattern!r} has an unmatched bracket; write a literal one as [[] or []]")
    if re.match(r"/+[^/]*[*?\[]", pattern):
        raise ValueError(
            f"Codex cannot search the whole disk for {pattern!r}; begin with a folder, such as ./"
        )
    return pattern
