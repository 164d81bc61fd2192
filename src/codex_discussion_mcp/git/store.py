"""A private git folder for the objects and indexes that we write, and helpers to read git's data.

The folder reads the user's objects as alternates, so it can compare commits with uncommitted files
without writing to the user's repository.

When git is asked to write an object that an alternate already has, it updates the modification
time of that existing file. Several functions here take extra steps to prevent this.
"""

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
"""Maps each path from the repository's root to its entry: mode and object id, "100644 e69d..."."""

NO_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}
# The content of info/attributes. That file overrides every .gitattributes, so git converts nothing.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff\n"
# The store's config. Copies of the project get the same config, where it keeps the user's own
# settings from changing the format of the diffs that the model makes.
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
    """Return the object id of an entry such as "100644 e69de29..."."""
    return entry[7:]


class ObjectStore:
    """A private, bare git folder that takes new objects, and can also read the user's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.borrowed: list[Path] = []  # The user's object folders, which serve as alternates.

    @classmethod
    async def create(cls, folder: Path, like: Git | None) -> Self:
        """Open the store in `folder`, creating it if needed.

        A new store uses the same hash algorithm as the repository `like`, or else SHA-1.
        """
        if (folder / "plain/config").exists():
            return cls(folder)
        kind = "sha1"
        if like and not like.is_known_to_use_sha1:
            kind = await like.text("rev-parse", "--show-object-format")
        words = ["init", "--quiet", "--bare", "--template=", f"--object-format={kind}", folder.name]
        await Git(folder.parent, variables=NO_CONFIG).output(*words)
        with (folder / "config").open("a") as config:
            config.write(_CONFIG)
        (folder / "info").mkdir(exist_ok=True)
        (folder / "info/attributes").write_text(_ATTRIBUTES)
        (folder / "empty").mkdir(exist_ok=True)  # The work tree for commands that need no files.
        (folder / "plain/refs").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / "config", folder / "plain/config")
        return cls(folder)

    @property
    def objects(self) -> Path:
        return self.folder / "objects"

    @property
    def plain_folder(self) -> Path:
        """A git folder with the store's config, but without its info/attributes file."""
        return self.folder / "plain"

    def borrow_from(self, root: Path) -> None:
        """Make the objects of the repository at `root` readable through this store."""
        folders = git_folders(root)
        if not folders:
            return
        _, common, *alternates = folders
        sources = [common / "objects", *alternates]
        self.borrowed += [source for source in sources if source not in self.borrowed]

    @property
    def git(self) -> Git:
        """A `Git` for this store, with an empty work tree and none of the user's settings."""
        return self.git_in(self.folder / "empty")

    def git_in(self, work_tree: Path) -> Git:
        """Return a `Git` that uses this store as the git folder of `work_tree`."""
        git = Git(work_tree, variables=NO_CONFIG)
        return self.writing_here(git.with_variables(GIT_DIR=self.folder, GIT_WORK_TREE=work_tree))

    def writing_here(self, git: Git) -> Git:
        """Return a variant of `git` that writes new objects to this store."""
        quoted = (json.dumps(str(folder), ensure_ascii=False) for folder in self.borrowed)
        return git.with_variables(
            GIT_OBJECT_DIRECTORY=self.objects, GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(quoted)
        )

    @asynccontextmanager
    async def index(self, files: Mapping[str, str], git: Git | None = None) -> AsyncIterator[Git]:
        """Yield a variant of `git`, by default the store's, with a temporary index of `files`."""
        path = self.folder / f"index-{secrets.token_hex(6)}"
        git = (git or self.git).with_variables(GIT_INDEX_FILE=path)
        try:
            await write_index(git, files)
            yield git
        finally:
            path.unlink(missing_ok=True)

    async def tree(self, files: Mapping[str, str]) -> str:
        """Store a tree of these files, and return its id."""
        async with self.index(files) as git:
            return await write_tree(git)

    async def sizes(self, ids: Iterable[str]) -> dict[str, int]:
        return await object_sizes(self.git, ids)

    async def content(self, entry: str, max_bytes: int = 2**31) -> bytes:
        """Return the content of the file with this entry, cut off at `max_bytes`."""
        done = await self.git.run("cat-file", "blob", object_id(entry), max_bytes=max_bytes)
        if done.status != 0 and len(done.output) < max_bytes:
            raise failure_of("cat-file", done)
        return done.output

    async def contents(self, entries: Sequence[str]) -> list[bytes]:
        return await read_blobs(self.git, [object_id(entry) for entry in entries])

    async def add(self, contents: Sequence[bytes]) -> list[str]:
        """Store each of `contents` as a blob, and return their ids."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for number, content in enumerate(contents):
                Path(folder, str(number)).write_bytes(content)
            # Without alternates, git cannot update the times of the user's object files.
            git = self.git_in(Path(folder)).with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES="")
            names = "".join(f"{number}\n" for number in range(len(contents))).encode()
            words = ["hash-object", "-w", "--no-filters", "--stdin-paths"]
            return (await git.text(*words, stdin=names)).split()

    def copy_from(self, other: "ObjectStore", ids: Iterable[str]) -> None:
        """Copy these objects from `other`. Skip any that are not among its own loose objects."""
        for wanted_id in ids:
            name = Path(wanted_id[:2], wanted_id[2:])
            if (other.objects / name).exists() and not (self.objects / name).exists():
                (self.objects / name.parent).mkdir(exist_ok=True)
                shutil.copyfile(other.objects / name, self.objects / name)

    async def hash_files(self, git: Git, names: Iterable[str], to_store: Iterable[str]) -> Files:
        """Add the working files `names` to the index of `git`, and return that index's entries.

        Content is stored only for the names in `to_store`. All ids are computed first, and only
        the missing objects are written, so that git updates the time of none of the user's objects.
        """

        async def update(paths: Iterable[str], *flags: str) -> Files:
            words = ["update-index", "--add", "--remove", "--replace", "-z", *flags, "--stdin"]
            stdin = await asyncio.to_thread(zero_ended, paths)
            await git.output(*words, stdin=stdin)
            return await read_index(git)

        files = await update(names, "--info-only")

        def select_wanted() -> Files:
            return {name: files[name] for name in to_store if name in files}

        wanted = await asyncio.to_thread(select_wanted)
        present = await self.sizes(map(object_id, wanted.values()))

        def select_missing() -> Files:
            return {
                name: entry for name, entry in wanted.items() if object_id(entry) not in present
            }

        missing = await asyncio.to_thread(select_missing)
        if not missing:
            return files
        # Writing the entries again drops their cached times. Otherwise git would take the files
        # for unchanged, and not read them.
        await write_index(git, missing)
        return await update(missing)


async def object_sizes(git: Git, ids: Iterable[str]) -> dict[str, int]:
    """Return the size of each of these objects by its id. Missing objects are left out."""
    asked = await asyncio.to_thread(lambda: "".join(f"{name}\n" for name in ids).encode())
    if not asked:
        return {}
    text = await git.text("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=asked)

    def parse() -> dict[str, int]:
        pairs = (line.split() for line in text.splitlines())
        return {name: int(size) for name, size in pairs if size.isdigit()}

    return await asyncio.to_thread(parse)


async def read_blobs(git: Git, ids: Sequence[str]) -> list[bytes]:
    """Return the content of each blob, from one run of git. A missing blob gives empty bytes."""
    asked = os.fsencode("".join(f"{blob}\n" for blob in ids))
    stream = io.BytesIO(await git.output("cat-file", "--batch", stdin=asked))
    contents = []
    for _ in ids:
        # The header is "<id> blob <size>", or "<id> missing".
        size = stream.readline().split()[-1]
        if size.isdigit():
            contents.append(stream.read(int(size)))
            stream.read(1)  # A newline follows the content.
        else:
            contents.append(b"")
    return contents


async def write_index(git: Git, files: Mapping[str, str]) -> None:
    """Add these entries to the index of `git`, which must not be the user's own index."""
    if not files:  # Git takes a missing index for an empty one.
        return
    lines = (f"{entry}\t{name}" for name, entry in files.items())
    stdin = await asyncio.to_thread(zero_ended, lines)
    await git.output("update-index", "--add", "--replace", "-z", "--index-info", stdin=stdin)


async def read_index(git: Git, *only: str) -> Files:
    """Return the files in the index, limited to the pathspecs `only` if there are any.

    For a file with a merge conflict, the entry is that of "our" side.
    """

    def parse(lines: list[str]) -> Files:
        files = {}
        for line in lines:
            header, name = line.split("\t", 1)  # The header is "<mode> <id> <stage>".
            entry, _, stage = header.rpartition(" ")
            if stage in ("0", "2"):  # Stage 0 has no conflict, and stage 2 is "ours".
                files[name] = entry
        return files

    lines = await git.paths("ls-files", "--stage", "-z", "--", *only)
    return await asyncio.to_thread(parse, lines)


async def read_tree(git: Git, tree: str, *only: str) -> Files:
    """Return the files in a tree or a commit, limited to the paths `only` if there are any."""

    def parse(lines: list[str]) -> Files:
        files = {}
        for line in lines:
            header, name = line.split("\t", 1)
            mode, _, entry_id = header.split(" ")
            files[name] = f"{mode} {entry_id}"
        return files

    lines = await git.paths("ls-tree", "-r", "-z", "--full-tree", tree, "--", *only)
    return await asyncio.to_thread(parse, lines)


async def write_tree(git: Git) -> str:
    """Store the index of `git` as a tree, and return the tree's id."""
    # Without alternates, git cannot update the times of the user's object files.
    alone = git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES="")
    return await alone.text("write-tree", "--missing-ok")


async def mask(git: Git, hidden: Collection[str], head: Files) -> None:
    """Make the `hidden` files look unchanged from `head`, so that git never opens them.

    This edits the index of `git`, which must not be the user's own index.
    """
    if not hidden:
        return
    await git.output("update-index", "--force-remove", "-z", "--stdin", stdin=zero_ended(hidden))
    committed = {name: head[name] for name in hidden if name in head}
    await write_index(git, committed)
    await skip_in_worktree(git, committed)


async def skip_in_worktree(git: Git, names: Collection[str]) -> None:
    """Set the skip-worktree bit of these files, so that git does not report them as deleted."""
    if names:
        await git.output(
            "update-index", "--skip-worktree", "-z", "--stdin", stdin=zero_ended(names)
        )


def as_pattern(name: str) -> str:
    """Escape a path for a gitignore file. Whitespace becomes "?", which matches any character."""
    escaped = re.sub(r"[][*?\\]", r"\\\g<0>", name)  # "a[1]" becomes "a\[1\]".
    return re.sub(r"\s", "?", escaped)
