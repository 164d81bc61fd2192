"""Checks and reads the images, files and folders that a caller names with a message.

Attachments are read outside Codex's sandbox, so this module must enforce the read policy itself.
"""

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
# Matches the first bytes of a PNG, JPEG, GIF or WebP file, such as b"GIF89a".
_IMAGE_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
# The advice in an error message, by the name of the argument that named the file.
_ADVICE = {
    "images": "Give a PNG, JPEG, GIF or WebP file of up to 20 MiB",
    "files": "Give a text file in UTF-8",
    "planFile": "Give a text file in UTF-8",
    "--task-file": "Give a text file in UTF-8",
}


def with_attachments(prompt: Prompt, files: Sequence[str], access: ReadAccess) -> Prompt:
    """Return the prompt with its images' absolute paths and the text of `files`.

    Raise INVALID_ARGUMENT for an attachment that is hidden, unreadable, too large or of a wrong
    type.
    """
    # Check the images here, because Codex would silently skip a bad one.
    images = []
    for name in prompt.images:
        with _opened("images", name, access) as file:
            if os.fstat(file.fileno()).st_size > MAX_IMAGE_BYTES:
                raise ValueError("it is too large")
            if not _IMAGE_SIGNATURE.match(file.read(12)):
                raise ValueError("it is not an image")
            images.append(str(access.project / os.path.expanduser(name)))

    parts = []
    characters_left = MAX_MESSAGE_CHARACTERS - len(prompt.text)
    for name in files:
        with _opened("files", name, access) as file:
            text = given_text(file, characters_left)
            characters_left -= len(text)
            if characters_left < 0:
                raise ValueError(
                    f"it would make the message longer than {MAX_MESSAGE_CHARACTERS:,} characters"
                )
            parts.append(f"<file path={json.dumps(name, ensure_ascii=False)}>\n{text}\n</file>")
    return replace(prompt, images=images, attached=parts)


def named_folders(names: Sequence[str], project: Path) -> list[Path]:
    """Resolve the extra folders that the caller lets Codex read.

    Raise INVALID_ARGUMENT for a missing folder, a system folder, or one that has the whole home
    folder in it.
    """
    folders = []
    for name in names:
        try:
            if not name:
                raise ValueError("an entry is blank")
            folder = existing_folder(str(project / os.path.expanduser(name)))
        except ValueError as error:
            raise invalid(f"folders: {one_line(str(error), 400)}.") from None
        refuse_home(folder, "In `folders`, name only the folders that Codex needs.")
        if folder.parts[1] in ("proc", "sys", "dev"):
            raise invalid(
                f"folders: {str(folder)!r} is one of the operating system's folders. Leave it out."
            )
        folders.append(folder)
    return folders


def require_readable(folders: Sequence[Path], access: ReadAccess, mode: Mode) -> None:
    """Raise INVALID_ARGUMENT if the mode or the policy keeps Codex from one of the folders."""
    for folder in folders:
        if mode is Mode.TEXT_ONLY:
            raise invalid(
                "A text-only discussion reads no file. Leave `folders` out, or start a new "
                "discussion that is not text-only."
            )
        # The scope "project" allows only the repository and the paths in `allow_read`.
        if access.scope == "project" and not access.is_near(folder):
            scope_lines = access.policy.of("read_scope")
            source = next(line.source for line in scope_lines if line.value == "project")
            raise invalid(
                f"folders: Codex may read only the project, because {source} sets read_scope to "
                '"project". Leave the folder out, or ask the user to add it with --allow-read.'
            )
        if access.hides(folder):
            raise invalid(f"folders: the policy hides {str(folder)!r}. `doctor` shows why.")


def read_text(argument: str, name: str, access: ReadAccess, max_characters: int) -> str:
    """Return the text of the file `name`, which the caller gave as the argument `argument`.

    A text that is too long comes back longer than `max_characters`, so check the result's length.
    """
    with _opened(argument, name, access) as file:
        return given_text(file, max_characters).replace("\r\n", "\n")


@contextmanager
def _opened(argument: str, name: str, access: ReadAccess) -> Iterator[BinaryIO]:
    """Open a file that the caller named, if the policy allows it.

    An OSError or ValueError, even from the block, becomes an INVALID_ARGUMENT that names the file.
    """
    try:
        path = access.project / os.path.expanduser(name)
        if not access.may_attach(path):
            raise ValueError("the policy hides it (see --deny-read, --read-scope and --allow-read)")
        with open_regular(Path(os.path.realpath(path))) as file:
            yield file
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise invalid(
            f"{argument}: {one_line(name, 300)!r} cannot be sent: {cause}. "
            f"{_ADVICE[argument]}, by a path that is absolute or relative to the project."
        ) from None
