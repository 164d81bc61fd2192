"""Makes independent copies of a project, each in a state that was fixed before."""

import asyncio
import itertools
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.git.repository import Repository, read_repository
from codex_discussion_mcp.git.sanitised import write_git_folder
from codex_discussion_mcp.git.state import State, StateReader, is_within
from codex_discussion_mcp.git.store import (
    Files,
    ObjectStore,
    as_pattern,
    mask,
    read_tree,
    skip_in_worktree,
    write_index,
)
from codex_discussion_mcp.privacy.git_secrets import secrets_in
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.dependencies import DependencyLinker
from codex_discussion_mcp.sandbox.files import FileWriter
from codex_discussion_mcp.supervisor.tempfolders import in_thread, remove
from codex_discussion_mcp.util.ecosystems import BUILD_OUTPUT
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import copies_folder

MAX_COPIED_IGNORED_BYTES = 2**20  # A larger ignored file is linked.
# It stands in for the user's git config, since many tests make a repository and commit to it.
GIT_IDENTITY = "[user]\nname = scratch\nemail = scratch@example.invalid\n"


@dataclass
class Ignored:
    """The files and folders that git ignores, by path from the root. None is hidden."""

    small_files: list[str] = field(default_factory=list)  # Such as a generated _version.py.
    dependencies: list[str] = field(default_factory=list)
    build_output: list[str] = field(default_factory=list)


async def find_ignored(git: Git, disk: State, access: ReadAccess) -> Ignored:
    words = ["ls-files", "-z", "--others", "--exclude-standard", "--ignored", "--directory"]
    names = set(await git.paths(*words)) | disk.dependency_folders
    for folder in disk.submodules.keys() - disk.unlisted:
        names |= {f"{folder}/{name}" for name in await Git(git.root / folder).paths(*words)}
    return await asyncio.to_thread(_sorted_out, {name.rstrip("/") for name in names}, access)


def _sorted_out(names: set[str], access: ReadAccess) -> Ignored:
    ignored = Ignored()
    for name in sorted(names):
        path = access.root / name
        if is_within(name, names) or access.hides_name(str(path)):
            continue
        is_built = BUILD_OUTPUT.fullmatch(path.name) or os.path.isfile(path / "CACHEDIR.TAG")
        if is_built and not os.path.isfile(path / "pyvenv.cfg"):
            ignored.build_output.append(name)
        elif os.path.isfile(path) and path.stat().st_size <= MAX_COPIED_IGNORED_BYTES:
            ignored.small_files.append(name)
        else:
            ignored.dependencies.append(name)
    return ignored


@dataclass(frozen=True)
class Copy:
    folder: Path  # All that is writable: the copy, and a temporary folder beside it.
    project: Path
    variables: dict[str, str]  # Beyond the policy's.
    layers: Sequence[Path] = ()  # If there are any, `root` is the upper layer of their overlay.
    denied: Sequence[Path] = ()  # The user's own files that a command must not load instead.

    @property
    def root(self) -> Path:
        return self.folder / "project"


@dataclass(frozen=True)
class CopyFactory:
    access: ReadAccess
    reader: StateReader
    disk: State
    ignored: Ignored
    repository: Repository | None = None  # A plain folder has none.
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @classmethod
    async def open(cls, access: ReadAccess, reader: StateReader, disk: State) -> Self:
        """Looks at what git ignores, which all copies share.

        `disk` is the working tree. Copies are made beside the reader's store.
        """
        if copies_folder().is_relative_to(access.root):
            raise invalid(
                f"Copies are made in {str(copies_folder())!r}, which is inside this project. "
                "Choose a smaller project, or set XDG_CACHE_HOME."
            )
        repository = await read_repository(access.root) if root_of(access.root) else None
        return cls(access, reader, disk, await find_ignored(reader.git, disk, access), repository)

    @property
    def store(self) -> ObjectStore:
        return self.reader.store

    @property
    def folder(self) -> Path:
        return self.store.folder.parent

    def objects_in_a_replay(self, source: Path) -> Path:
        """Where bubblewrap shows git's objects, since the copy's git folder covers the user's."""
        return Path(f"/run/objects/{[self.store.objects, *self.store.borrowed].index(source)}")

    def next_folder(self) -> Path:
        """A new folder that lasts as long as the store does."""
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    @asynccontextmanager
    async def new_folder(self) -> AsyncIterator[Path]:
        folder = self.next_folder()
        try:
            yield folder
        finally:
            await remove(folder)

    @asynccontextmanager
    async def copy(self, state: State, *, with_git: bool = True) -> AsyncIterator[Copy]:
        """A copy that works where it lies, with links to the project's dependencies."""
        async with self.new_folder() as folder:
            root = folder / "project"
            await self.write(
                await self.files_of(state), self.ignored.small_files, root, seen_at=root
            )
            if with_git:
                await self.add_git(root, state.head, state.files)
            yield await self.with_dependencies(folder)

    async def with_dependencies(self, folder: Path) -> Copy:
        root = folder / "project"
        linker = DependencyLinker(self.access, root)
        variables = await in_thread(lambda _: linker.link(self.ignored.dependencies, folder))
        return Copy(folder, root / self.access.project.relative_to(self.access.root), variables)

    async def files_of(self, state: State) -> Files:
        """The state's files that are not hidden."""

        def select() -> Files:
            # A submodule whose commit is missing comes as it is checked out.
            checked_out = {n: e for n, e in self.disk.files.items() if is_within(n, state.unlisted)}
            files = (checked_out | state.files).items()
            return {n: e for n, e in files if is_safe(n) and not self.access.hides_file(n)}

        return await asyncio.to_thread(select)

    async def write(self, files: Files, extra: list[str], root: Path, seen_at: Path) -> None:
        """Writes `files`, and `extra` ignored ones. Commands will see `root` at `seen_at`."""
        (root.parent / "tmp").mkdir()
        (root.parent / "tmp/gitconfig").write_text(GIT_IDENTITY)
        writer = FileWriter(self.access.root, self.store, self.disk)
        await writer.write(files, extra, root, seen_at)

    async def _replacements(self) -> dict[str, bytes]:
        if not self.repository or self.access.is_for_users_tests:
            return {}
        return (await secrets_in(self.repository, self.access)).replacements

    async def add_git(
        self, root: Path, head: str | None, index: Files, seen_at: Callable[[Path], Path] = Path
    ) -> None:
        """Gives a copy a git folder that borrows the project's history, and none of its config."""
        folder = root / ".git"
        self.copy_settings(folder, seen_at)
        if self.repository:
            sources = [seen_at(each) for each in (self.store.objects, *self.store.borrowed)]
            write_git_folder(folder, self.repository, sources, await self._replacements())
        if head:
            (folder / "HEAD").write_text(f"{head}\n")
        committed = await read_tree(self.store.git, head) if head else {}
        git = self.store.git.with_variables(GIT_INDEX_FILE=folder / "index")
        hidden = await asyncio.to_thread(
            lambda: [*filter(self.access.hides_file, index | committed)]
        )
        index = await asyncio.to_thread(_with_objects, index)
        await write_index(git, index)
        left_out = self.disk.sparse & index.keys()
        await skip_in_worktree(git, [n for n in left_out if index[n] == self.disk.files.get(n)])
        await mask(git, hidden, committed)

    def copy_settings(self, folder: Path, seen_at: Callable[[Path], Path] = Path) -> None:
        """Makes a git folder with no index, which ignores what the project does."""
        for name in ("refs", "info", "objects/info"):
            (folder / name).mkdir(parents=True)
        for name in ("config", "HEAD", "info/attributes"):
            shutil.copyfile(self.store.folder / name, folder / name)
        sources = [self.store.objects, *self.store.borrowed]
        alternates = "".join(f"{seen_at(source)}\n" for source in sources)
        (folder / "objects/info/alternates").write_bytes(os.fsencode(alternates))
        names = [*self.ignored.dependencies, *self.ignored.small_files]
        ours = os.fsencode("".join(f"/{as_pattern(name)}\n" for name in names))
        users = self.repository.excludes if self.repository else b""
        (folder / "info/exclude").write_bytes(users + ours)


def without_copies(text: str, part: Literal["project", "tmp"], instead: str) -> str:
    """The text with `instead` wherever it names this part of any copy."""
    return re.sub(rf"{re.escape(str(copies_folder()))}/\w+/\d+/{part}", lambda _: instead, text)


def is_safe(name: str) -> bool:
    """Whether a name stays in a copy's own files. A crafted tree can have "../x"."""
    return {"..", ".git", ""}.isdisjoint(name.casefold().split("/"))


def _with_objects(files: Mapping[str, str]) -> Files:
    return {name: entry for name, entry in files.items() if "?" not in entry}


async def open_reader(access: ReadAccess, folder: Path, git: Git | None = None) -> StateReader:
    """A reader of the project's states, which stores no hidden file. It works in `folder`."""
    return await StateReader.open(
        access.root, folder / "git", lambda n: not access.hides_file(n), git
    )
