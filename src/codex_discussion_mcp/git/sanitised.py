"""Writes a git folder that shows a repository's history without its secrets.

Sandboxed git commands use this folder in place of the user's. The folder reads the repository's
objects as alternates, and has its own config and refs. Each secret blob is swapped for a harmless
one by a ref under refs/replace, which `log`, `show`, `grep`, `blame` and `stash` all honour.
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
# Matches the parts of a URL that may hold a credential: "user:token@" (but not "git@") and
# "?key=value" in "https://user:token@host/repo?key=value".
_LOGIN_IN_URL = re.compile(r"(?<=://)(?!git@)[^/]*@|(?<=[^?])\?.*")


def write_git_folder(
    folder: Path,
    repository: Repository,
    object_folders: Iterable[Path],
    replacements: Mapping[str, bytes],
) -> None:
    """Write the git folder, except for its config, its index and HEAD.

    `replacements` maps the id of each secret blob to the content that git shows in its place.
    """
    for name in ("refs", "info", "objects/info", "logs/refs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    _write(folder / "objects/info/alternates", [str(path) for path in object_folders])
    with suppress(FileNotFoundError):
        shutil.copyfile(common_folder(repository.git.root) / "shallow", folder / "shallow")

    refs = {name: value for name, value in repository.refs.items() if name.startswith("refs/")}
    for name, target in repository.symbolic_refs.items():
        if name != "HEAD":
            del refs[name]
            _write(folder / name, [f"ref: {target}"])
    ids_by_content: dict[bytes, str] = {}
    for blob, content in replacements.items():
        if content not in ids_by_content:
            ids_by_content[content] = _write_blob(folder, content, repository.object_format)
        replacement = ids_by_content[content]
        if replacement != blob:
            refs[f"refs/replace/{blob}"] = replacement
    _write(folder / "packed-refs", [f"{value} {name}" for name, value in refs.items()])
    _write_stash_log(folder, repository)


def write_special_refs(folder: Path, repository: Repository) -> None:
    """Write the refs outside refs/, such as HEAD and those of an unfinished merge or rebase."""
    for name, value in repository.refs.items():
        if not name.startswith("refs/"):
            _write(folder / name, [value])
    if "HEAD" in repository.symbolic_refs:
        _write(folder / "HEAD", [f"ref: {repository.symbolic_refs['HEAD']}"])


def write_config(folder: Path, repository: Repository, own: Mapping[str, str]) -> None:
    """Write the repository's settings that are known to be harmless, then the settings `own`."""
    settings = [("core.repositoryformatversion", "1"), ("core.bare", "false")]
    settings.append(("extensions.objectformat", repository.object_format))
    for key, value in repository.config:
        if _ALLOWED_SETTING.fullmatch(key):
            settings.append((key, _LOGIN_IN_URL.sub("", value)))

    lines = []
    for key, value in [*settings, *own.items()]:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        if subsection:
            lines.append(f"[{section} {_quoted(subsection)}]")
        else:
            lines.append(f"[{section}]")
        lines.append(f"{name} = {_quoted(value)}")
    _write(folder / "config", lines)


def _write_stash_log(folder: Path, repository: Repository) -> None:
    """Write the reflog of refs/stash, where git finds every stash but the newest.

    No other reflog is written, since their messages may contain a URL with a token.
    """
    lines = []
    previous = "0" * len(repository.base)
    for stash in reversed(repository.stashes):
        lines.append(f"{previous} {stash.commit} stash <> {stash.time} +0000\t{stash.message}")
        previous = stash.commit
    if lines:
        _write(folder / "logs/refs/stash", lines)


def _write_blob(folder: Path, content: bytes, object_format: str) -> str:
    """Write a loose object and return its id. Running git for this would slow every start."""
    data = b"blob %d\0%b" % (len(content), content)
    blob = hashlib.new(object_format, data).hexdigest()
    (folder / "objects" / blob[:2]).mkdir(exist_ok=True)
    (folder / "objects" / blob[:2] / blob[2:]).write_bytes(zlib.compress(data))
    return blob


def _quoted(text: str) -> str:
    """Quote a value or a subsection's name for a git config file."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _write(file: Path, lines: list[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
