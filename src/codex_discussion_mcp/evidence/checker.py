"""Which of an answer's citations do not exist."""

import asyncio
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from codex_discussion_mcp import timing
from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.access.walk import Walk, prompting_folders
from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.evidence.citations import Citation, find_citations, may_cite

MAX_FILE_BYTES = 32 * 2**20  # A line that may lie beyond this is taken on trust.


CITATIONS = "citations"  # The fact that holds a turn's `Checked`.


class Checked(Value):
    broken: list[str] = []
    timed_out: bool = False


async def check_citations(text: str, places: list[Citation], access: ReadAccess) -> Checked:
    broken: list[str] = []
    if not (places or may_cite(text)):
        return Checked()
    try:
        checking = asyncio.to_thread(Checker(access).check, text, broken, places)
        await asyncio.wait_for(checking, timing.CITATIONS)
    except TimeoutError:
        return Checked(broken=list(dict.fromkeys(broken)), timed_out=True)
    return Checked(broken=list(dict.fromkeys(broken)))


class Checker:
    """Reads only regular files inside the project, and none that is denied. In doubt, it trusts."""

    def __init__(self, access: ReadAccess) -> None:
        self._project = Path(os.path.realpath(access.project))
        self._access = access
        self._deadline = time.monotonic() + timing.CITATIONS  # A thread cannot be cancelled.
        self._line_counts: dict[str, float] = {}
        self._real_folder = cache(os.path.realpath)

    def check(self, text: str, broken: list[str], places: Sequence[Citation] = ()) -> None:
        """Adds to `broken` as it goes, so that a timeout keeps what was found."""
        for citation in itertools.chain(places, find_citations(text, self._project)):
            self._require_time()
            with suppress(ValueError):  # A NUL, which no path has.
                if self._is_broken(citation):
                    broken.append(str(replace(citation, path=self._shown(citation))))

    def _is_broken(self, citation: Citation) -> bool:
        if not self._may_read(self._locate(citation.path)):
            return False
        found = False
        for path in self._candidates(citation):
            if 0 < citation.first <= citation.last <= self._count_lines(path):
                return False
            found = True
        return found or citation.names_a_file

    def _candidates(self, citation: Citation) -> Iterator[str]:
        if citation.path.isalnum() and citation.path.islower() and not citation.is_marked:
            return  # "db:5432", beside a file "db".
        yield from filter(os.path.lexists, [self._locate(citation.path)])  # The likeliest.
        yield from filter(os.path.lexists, map(self._locate, citation.readings))
        if citation.names_a_file:  # Codex often leaves out the folders that it has named before.
            for reading in citation.readings:
                namesakes = self._files_by_name.get(os.path.basename(reading), [])
                yield from (path for path in namesakes if path.endswith(f"/{reading}"))

    def _count_lines(self, path: str) -> float:
        if path not in self._line_counts:
            self._require_time()
            self._line_counts[path] = float("inf")
            with suppress(OSError):
                is_small = os.path.isfile(path) and os.path.getsize(path) < MAX_FILE_BYTES
                if is_small and self._may_read(path):
                    self._line_counts[path] = _count_lines(path)
        return self._line_counts[path]

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for number, entry in enumerate(
            Walk(self._project, max_entries=None, avoids=prompting_folders())
        ):
            files[entry.name].append(entry.path)
            if number % 1000 == 0:
                self._require_time()
        return files

    def _locate(self, text: str) -> str:
        return os.path.join(self._project, os.path.expanduser(text))

    def _shown(self, citation: Citation) -> str:
        existing = (text for text in citation.readings if os.path.lexists(self._locate(text)))
        return relative(next(existing, citation.path), self._project)

    def _may_read(self, path: str) -> bool:
        folder, name = os.path.split(path)
        real = os.path.normpath(os.path.join(self._real_folder(folder), name))
        real = os.path.realpath(real) if os.path.islink(real) else real
        is_inside = f"{real}/".startswith(os.path.join(self._project, ""))
        return is_inside and not any(map(self._access.hides_name, {os.path.normpath(path), real}))

    def _require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError


def _count_lines(path: str) -> int:
    count, last = 0, b"\n"
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**20):
            count, last = count + block.count(b"\n"), block[-1:]
    return count + (last != b"\n")


def relative(text: str, project: Path) -> str:
    path = Path(os.path.normpath(project / text))
    return str(path.relative_to(project) if path.is_relative_to(project) else path)
