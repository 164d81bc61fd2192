"""A git folder of our own. It reads the user's objects, and takes all that we write."""

import asyncio
import io
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.command import Git, failure_of, zero_ended
from codex_discussion_mcp.git.layout import git_folders

Files = dict[str, str]
"""By path from the repository's root, each file's mode and object id: "100644 e69de29..."."""

NO_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}
# This file wins over every .gitattributes, so that bytes are taken as they are.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff\n"
# Copies get it too, where it keeps the user's own settings out of the diffs that a model takes.
_CONFIG = """
[core]
bare = false
looseCompression = 1
[user]
name = scratch
email = scratch@example.invalid
[commit]
gpgSign = false
[diff]
noprefix = false
mnemonicPrefix = false
relative = false
srcPrefix = a/
dstPrefix = b/
[color]
ui = false
diff = false
[gc]
auto = 0
"""


LINK_MODE = "120000"


def object_id(entry: str) -> str:
    return entry[7:]


class ObjectStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.borrowed: list[Path] = []  # The object folders of the user's that it reads.

    @classmethod
    async def create(cls, folder: Path, like: Git | None) -> Self:
        """Makes one if there is none, with the kind of hash that the repository `like` has."""
        if (folder / "plain/config").exists():
            return cls(folder)
        kind = await like.text("rev-parse", "--show-object-format") if like else "sha1"
        words = ["init", "--quiet", "--bare", "--template=", f"--object-format={kind}", folder.name]
        await Git(folder.parent, variables=NO_CONFIG).output(*words)
        with (folder / "config").open("a") as config:
            config.write(_CONFIG)
        (folder / "info").mkdir(exist_ok=True)
        (folder / "info/attributes").write_text(_ATTRIBUTES)
        (folder / "empty").mkdir(exist_ok=True)
        (folder / "plain/refs").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / "config", folder / "plain/config")
        return cls(folder)

    @property
    def objects(self) -> Path:
        return self.folder / "objects"

    @property
    def plain_folder(self) -> Path:
        """A git folder with the same config, and with no attributes of ours."""
        return self.folder / "plain"

    def borrow_from(self, root: Path) -> None:
        folders = git_folders(root)
        if folders:
            self.borrowed += [
                f for f in (folders[1] / "objects", *folders[2:]) if f not in self.borrowed
            ]

    @property
    def git(self) -> Git:
        """Git on this folder, with none of the user's settings."""
        return self.git_in(self.folder / "empty")

    def git_in(self, work_tree: Path) -> Git:
        git = Git(work_tree, variables=NO_CONFIG)
        return self.writing_here(git.with_variables(GIT_DIR=self.folder, GIT_WORK_TREE=work_tree))

    def writing_here(self, git: Git) -> Git:
        quoted = (json.dumps(str(folder), ensure_ascii=False) for folder in self.borrowed)
        return git.with_variables(
            GIT_OBJECT_DIRECTORY=self.objects, GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(quoted)
        )

    @asynccontextmanager
    async def index(self, files: Mapping[str, str], git: Git | None = None) -> AsyncIterator[Git]:
        """`git` with a temporary index that holds these files."""
        path = self.folder / f"index-{secrets.token_hex(6)}"
        git = (git or self.git).with_variables(GIT_INDEX_FILE=path)
        try:
            await write_index(git, files)
            yield git
        finally:
            path.unlink(missing_ok=True)

    async def tree(self, files: Mapping[str, str]) -> str:
        async with self.index(files) as git:
            return await write_tree(git)

    async def sizes(self, ids: Iterable[str]) -> dict[str, int]:
        return await object_sizes(self.git, ids)

    async def content(self, entry: str, max_bytes: int = 2**31) -> bytes:
        """A file's bytes, or their beginning."""
        done = await self.git.run("cat-file", "blob", object_id(entry), max_bytes=max_bytes)
        if done.status != 0 and len(done.output) < max_bytes:
            raise failure_of("cat-file", done)
        return done.output

    async def contents(self, entries: Sequence[str]) -> list[bytes]:
        return await read_blobs(self.git, [object_id(entry) for entry in entries])

    async def add(self, contents: Sequence[bytes]) -> list[str]:
        """Stores these bytes, and gives the id of each."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for number, content in enumerate(contents):
                Path(folder, str(number)).write_bytes(content)
            # With the user's objects out of sight, so that git touches none.
            git = self.git_in(Path(folder)).with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES="")
            names = "".join(f"{number}\n" for number in range(len(contents))).encode()
            words = ["hash-object", "-w", "--no-filters", "--stdin-paths"]
            return (await git.text(*words, stdin=names)).split()

    def copy_from(self, other: "ObjectStore", ids: Iterable[str]) -> None:
        """Copies those of the objects that the other store has written itself."""
        for each in ids:
            name = Path(each[:2], each[2:])
            if (other.objects / name).exists() and not (self.objects / name).exists():
                (self.objects / name.parent).mkdir(exist_ok=True)
                shutil.copyfile(other.objects / name, self.objects / name)

    async def hash_files(self, git: Git, names: Iterable[str], to_store: Iterable[str]) -> Files:
        """Enters files of the working tree in `git`'s index, and stores those of `to_store`.

        Git touches the user's copy of any object that it is asked to write again. So the ids come
        first, and only what is missing is written.
        """

        async def update(which: Iterable[str], *flags: str) -> Files:
            words = ["update-index", "--add", "--remove", "--replace", "-z", *flags, "--stdin"]
            await git.output(*words, stdin=await asyncio.to_thread(zero_ended, which))
            return await read_index(git)

        files = await update(names, "--info-only")
        wanted = await asyncio.to_thread(lambda: {n: files[n] for n in to_store if n in files})
        present = await self.sizes(map(object_id, wanted.values()))
        new = await asyncio.to_thread(
            lambda: {n: entry for n, entry in wanted.items() if object_id(entry) not in present}
        )
        if not new:
            return files
        await write_index(git, new)  # Drops their times, so that git reads them again.
        return await update(new)


async def object_sizes(git: Git, ids: Iterable[str]) -> dict[str, int]:
    """The size of each of these objects that exists."""
    asked = await asyncio.to_thread(lambda: "".join(f"{each}\n" for each in ids).encode())
    if not asked:
        return {}
    text = await git.text("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=asked)

    def parse() -> dict[str, int]:
        pairs = (line.split() for line in text.splitlines())
        return {name: int(size) for name, size in pairs if size.isdigit()}

    return await asyncio.to_thread(parse)


async def read_blobs(git: Git, ids: Sequence[str]) -> list[bytes]:
    """The bytes of several blobs, from one run of git. A missing one comes empty."""
    asked = os.fsencode("".join(f"{each}\n" for each in ids))
    stream = io.BytesIO(await git.output("cat-file", "--batch", stdin=asked))
    contents = []
    for _ in ids:
        size = stream.readline().split()[-1]
        contents.append(stream.read(int(size) + 1)[:-1] if size.isdigit() else b"")
    return contents


async def write_index(git: Git, files: Mapping[str, str]) -> None:
    if not files:  # Git takes a missing index for an empty one.
        return
    lines = await asyncio.to_thread(zero_ended, (f"{e}\t{name}" for name, e in files.items()))
    await git.output("update-index", "--add", "--replace", "-z", "--index-info", stdin=lines)


async def read_index(git: Git, *only: str) -> Files:
    """The files in the index. Of a file in conflict, it gives our side."""

    def parse(lines: list[str]) -> Files:
        pairs = (line.split("\t", 1) for line in lines)
        return {name: facts[:-2] for facts, name in pairs if facts[-1] in "02"}

    return await asyncio.to_thread(parse, await git.paths("ls-files", "--stage", "-z", "--", *only))


async def read_tree(git: Git, tree: str, *only: str) -> Files:
    def parse(lines: list[str]) -> Files:
        pairs = (line.split("\t", 1) for line in lines)
        return {name: facts[:7] + facts.rpartition(" ")[2] for facts, name in pairs}

    return await asyncio.to_thread(
        parse, await git.paths("ls-tree", "-r", "-z", "--full-tree", tree, "--", *only)
    )


async def write_tree(git: Git) -> str:
    """The index as a tree. The user's objects are out of sight, so that git touches none."""
    alone = git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES="")
    return await alone.text("write-tree", "--missing-ok")


async def mask(git: Git, hidden: Collection[str], head: Files) -> None:
    """Changes `git`'s index, which must be a private one."""
    if not hidden:
        return
    await git.output("update-index", "--force-remove", "-z", "--stdin", stdin=zero_ended(hidden))
    committed = {name: head[name] for name in hidden if name in head}
    await write_index(git, committed)
    await skip_in_worktree(git, committed)


async def skip_in_worktree(git: Git, names: Collection[str]) -> None:
    """Without this mark, git shows a file that the folder lacks as deleted."""
    if names:
        await git.output(
            "update-index", "--skip-worktree", "-z", "--stdin", stdin=zero_ended(names)
        )


def as_pattern(name: str) -> str:
    """A pattern of gitignore's kind for this path. A blank or a line break matches anything."""
    return re.sub(r"\s", "?", re.sub(r"[][*?\\]", r"\\\g<0>", name))
