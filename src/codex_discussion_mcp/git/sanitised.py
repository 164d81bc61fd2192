"""Writes a git folder that has a repository's history, but none of its secrets.

It borrows the repository's objects, and has its own config and refs. A ref under refs/replace
makes git show one object in place of another, in `log`, `show`, `grep`, `blame` and `stash` alike.
That is how each secret blob is swapped for a harmless one.
"""

import hashlib
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.layout import common_folder
from codex_discussion_mcp.git.repository import Repository

# A setting that is not listed here is left out, since any may hold a credential.
_ALLOWED_SETTING = re.compile(
    r"core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode|quotepath|whitespace"
    r"|trustctime|checkstat|sparsecheckout|sparsecheckoutcone)|index\.sparse"
    r"|diff\.(renames|algorithm|ignoresubmodules)|submodule\.active"
    r"|remote\.[^:@]+\.(url|pushurl|fetch)|branch\.[^:@]+\.(remote|merge)"
    r"|submodule\.[^:@]+\.(url|active|ignore)"
)
_LOGIN_IN_URL = re.compile(r"(?<=://)(?!git@)[^/]*@|(?<=[^?])\?.*")


def write_git_folder(
    folder: Path,
    repository: Repository,
    object_folders: Iterable[Path],
    replacements: Mapping[str, bytes],
) -> None:
    """Writes all but the config, the index and HEAD. `replacements` are by the id of a blob."""
    for name in ("refs", "info", "objects/info", "logs/refs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    _write(folder / "objects/info/alternates", [str(each) for each in object_folders])
    with suppress(FileNotFoundError):
        shutil.copyfile(common_folder(repository.git.root) / "shallow", folder / "shallow")

    refs = {name: value for name, value in repository.refs.items() if name.startswith("refs/")}
    for name, target in repository.symbolic_refs.items():
        if name != "HEAD":
            del refs[name]
            _write(folder / name, [f"ref: {target}"])
    written: dict[bytes, str] = {}
    for blob, content in replacements.items():
        if content not in written:
            written[content] = _write_blob(folder, content, repository.object_format)
        if written[content] != blob:
            refs[f"refs/replace/{blob}"] = written[content]
    _write(folder / "packed-refs", [f"{value} {name}" for name, value in refs.items()])
    _write_stash_log(folder, repository)


def write_special_refs(folder: Path, repository: Repository) -> None:
    """Writes HEAD, and the refs of an unfinished merge or rebase."""
    for name, value in repository.refs.items():
        if not name.startswith("refs/"):
            _write(folder / name, [value])
    if "HEAD" in repository.symbolic_refs:
        _write(folder / "HEAD", [f"ref: {repository.symbolic_refs['HEAD']}"])


def write_config(folder: Path, repository: Repository, own: Mapping[str, str]) -> None:
    """Writes the settings that are known to be harmless, and then our `own`."""
    settings = [("core.repositoryformatversion", "1"), ("core.bare", "false")]
    settings.append(("extensions.objectformat", repository.object_format))
    for key, value in repository.config:
        if _ALLOWED_SETTING.fullmatch(key):
            settings.append((key, _LOGIN_IN_URL.sub("", value)))

    lines = []
    for key, value in [*settings, *own.items()]:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]")
        lines.append(f"{name} = {_quoted(value)}")
    _write(folder / "config", lines)


def _write_stash_log(folder: Path, repository: Repository) -> None:
    """Git finds all stashes but the newest in this reflog. Others may have a URL with a token."""
    lines, previous = [], "0" * len(repository.base)
    for stash in reversed(repository.stashes):
        lines.append(f"{previous} {stash.commit} stash <> {stash.time} +0000\t{stash.message}")
        previous = stash.commit
    if lines:
        _write(folder / "logs/refs/stash", lines)


def _write_blob(folder: Path, content: bytes, object_format: str) -> str:
    """Writes a loose object, and returns its id. Running git for it would slow every start."""
    data = b"blob %d\0%b" % (len(content), content)
    blob = hashlib.new(object_format, data).hexdigest()
    (folder / "objects" / blob[:2]).mkdir(exist_ok=True)
    (folder / "objects" / blob[:2] / blob[2:]).write_bytes(zlib.compress(data))
    return blob


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _write(file: Path, lines: list[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
