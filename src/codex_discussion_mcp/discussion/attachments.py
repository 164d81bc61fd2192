"""Checks what comes with a message. It is read outside the sandbox, so we apply the policy."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from codex_discussion_mcp.codex.values import Mode, Prompt
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.reading import open_regular
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.settings import existing_folder, refuse_home
from codex_discussion_mcp.util.wire import MAX_MESSAGE_CHARACTERS, given_text, one_line

MAX_IMAGE_BYTES = 20 * 2**20
_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_ADVICE = {
    "images": "Give a PNG, JPEG, GIF or WebP file of up to 20 MiB",
    "files": "Give a text file in UTF-8",
    "planFile": "Give a text file in UTF-8",
    "--task-file": "Give a text file in UTF-8",
}


def with_attachments(prompt: Prompt, files: Sequence[str], access: ReadAccess) -> Prompt:
    images, parts, room = [], [], MAX_MESSAGE_CHARACTERS - len(prompt.text)
    for typed in prompt.images:  # Codex would skip a bad one in silence.
        with _opened("images", typed, access) as file:
            if os.fstat(file.fileno()).st_size > MAX_IMAGE_BYTES:
                raise ValueError("it is too large")
            if not _SIGNATURE.match(file.read(12)):
                raise ValueError("it is not an image")
            images.append(str(access.project / os.path.expanduser(typed)))
    for typed in files:
        with _opened("files", typed, access) as file:
            text = given_text(file, room)
            room = room - len(text)
            if room < 0:
                raise ValueError(
                    f"with it the message is over {MAX_MESSAGE_CHARACTERS:,} characters"
                )
            parts.append(f"<file path={json.dumps(typed, ensure_ascii=False)}>\n{text}\n</file>")
    return replace(prompt, images=images, attached=parts)


def named_folders(typed_names: Sequence[str], project: Path) -> list[Path]:
    """The folders that the caller lets Codex read."""
    folders = []
    for typed in typed_names:
        try:
            if not typed:
                raise ValueError("an entry is blank")
            folder = existing_folder(str(project / os.path.expanduser(typed)))
        except ValueError as error:
            raise invalid(f"folders: {one_line(str(error), 400)}.") from None
        refuse_home(folder, "In folders, name only what it needs.")
        if folder.parts[1] in ("proc", "sys", "dev"):
            raise invalid(
                f"folders: {str(folder)!r} is the system's own, and holds no files of yours."
            )
        folders.append(folder)
    return folders


def require_readable(folders: Sequence[Path], access: ReadAccess, mode: Mode) -> None:
    for folder in folders:
        if mode is Mode.TEXT_ONLY:
            raise invalid("A text-only discussion reads no file, so it takes no folders.")
        if access.scope == "project" and not access.is_near(folder):
            source = next(n.source for n in access.policy.of("read_scope") if n.value == "project")
            raise invalid(f"folders: Codex is kept to the project, by read_scope from {source}.")
        if access.hides(folder):
            raise invalid(f"folders: the policy hides {str(folder)!r}. `doctor` shows why.")


def read_text(argument: str, typed: str, access: ReadAccess, max_characters: int) -> str:
    """A text file that the caller has named. It reads a little more than `max_characters`."""
    with _opened(argument, typed, access) as file:
        return given_text(file, max_characters).replace("\r\n", "\n")


@contextmanager
def _opened(argument: str, typed: str, access: ReadAccess) -> Iterator[BinaryIO]:
    try:
        path = access.project / os.path.expanduser(typed)
        if not access.may_attach(path):
            raise ValueError("the policy hides it (see --deny-read, --read-scope and --allow-read)")
        with open_regular(Path(os.path.realpath(path))) as file:
            yield file
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise invalid(
            f"{argument}: {one_line(typed, 300)!r} cannot be sent: {cause}. "
            f"{_ADVICE[argument]}, by an absolute path or one from the project."
        ) from None
