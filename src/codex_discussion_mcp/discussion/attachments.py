"""Checks a prompt's images. Codex reads them outside its sandbox, and skips a bad one silently."""

import os
import re
import stat
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.access.reach import Reach
from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import brief

MAX_IMAGE_BYTES = 20 * 2**20
_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)


def with_checked_images(prompt: Prompt, reach: Reach) -> Prompt:
    checked = []
    for typed in prompt.images:
        try:
            checked.append(str(_image(typed, reach)))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise DiscussionError(
                "INVALID_ARGUMENT",
                f"images: {brief(typed, 300)!r} cannot be sent: {cause}. Give a PNG, JPEG, GIF or "
                "WebP file of up to 20 MiB, absolute or relative to the project.",
            ) from None
    return replace(prompt, images=checked)


def _image(typed: str, reach: Reach) -> Path:
    path = reach.project / os.path.expanduser(typed)
    if not reach.may_send(path):
        raise ValueError("the policy hides it (see --deny-read, --read-scope and --allow-read)")
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if status.st_size > MAX_IMAGE_BYTES:
        raise ValueError("it is too large")
    with path.open("rb") as file:
        if not _SIGNATURE.match(file.read(12)):
            raise ValueError("it is not an image")
    return path
