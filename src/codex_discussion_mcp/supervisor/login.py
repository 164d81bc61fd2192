"""Has the user's ChatGPT login refreshed once, by one child of one server.

A refresh token can be spent once. Each Codex spends it for itself from five minutes before the
access token expires, unless a newer one is on disk by then. So we have it refreshed ten minutes
before, by a child that starts under a lock which all our servers share.
"""

import asyncio
import fcntl
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from codex_discussion_mcp.codex import launch
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.home import codex_home, expiry_of, stored_token
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError

CODEX_MARGIN = 5 * 60
OUR_MARGIN = 10 * 60
LOCK_FILE = "codex-discussion-login.lock"


class Login:
    def __init__(self) -> None:
        self.home = codex_home()
        self._store: str | None = None  # Unknown until a child has told us.
        self._last_expiry = math.inf

    @property
    def file(self) -> Path:
        return self.home / "auth.json"

    @property
    def is_in_keyring(self) -> bool:
        """Whether the login has no file, so that only a new child can tell what it is."""
        return self._store in ("keyring", "auto")

    def is_due(self) -> bool:
        expiry = self._last_expiry if self.is_in_keyring else expiry_of(stored_token(self.home))
        return expiry - time.time() < OUR_MARGIN and not launch.api_key()

    def needs_refresh(self) -> bool:
        """Whether a login is due that our Codexes really use."""
        return self._last_expiry < math.inf and self.is_due()

    def may_be_due(self) -> bool:
        return self.is_due() or (self._store != "file" and not launch.api_key())

    async def prepare(self, codex: Codex, has_lock: bool) -> None:
        """Logs a new child in with the API key, or has it refresh a login that is due."""
        self.home = codex.home
        key = launch.api_key()
        if key:
            await codex.use_api_key(key)
        elif has_lock:
            self._store = (await codex.config()).cli_auth_credentials_store or "file"
            await codex.read_token_expiry(is_in_keyring=self.is_in_keyring)
            if CODEX_MARGIN < codex.token_expiry - time.time() < OUR_MARGIN:
                await codex.read_token_expiry(is_in_keyring=self.is_in_keyring, refreshes=True)
            self._last_expiry = codex.token_expiry


class LoginLock:
    """The child inherits it, so that it holds while the child finishes a refresh without us."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self.descriptors: tuple[int, ...] = ()

    async def take_if_needed(self, is_wanted: Callable[[], bool]) -> None:
        home = self._login.home
        if not (self._login.may_be_due() and os.access(home, os.W_OK)):
            return
        self.descriptors = (os.open(home / LOCK_FILE, os.O_RDONLY | os.O_CREAT, 0o600),)
        deadline = time.monotonic() + timing.LOGIN_LOCK
        while is_wanted() and not self._try():
            if time.monotonic() > deadline:
                message = "Another process is still refreshing Codex's login. Try again."
                raise DiscussionError("RPC_TIMEOUT", message)
            await asyncio.sleep(0.02)
        if not self._login.may_be_due():
            self.release()

    def release(self) -> None:
        for descriptor in self.descriptors:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
        self.descriptors = ()

    def _try(self) -> bool:
        try:
            fcntl.flock(self.descriptors[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
