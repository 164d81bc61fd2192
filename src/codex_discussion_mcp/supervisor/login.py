"""Makes sure that only one Codex process at a time refreshes the user's ChatGPT login.

A refresh token can be spent only once. From five minutes before the access token expires, each
Codex process spends it for itself, unless a newer token is on disk by then. Processes that do so
together all spend the same token (openai/codex#10332).

We therefore refresh the login ten minutes before it expires. A new child (a `codex app-server`
process) does that as it starts, under a file lock that all our servers share.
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

CODEX_MARGIN = 5 * 60  # Codex refreshes the access token this many seconds before it expires.
OUR_MARGIN = 10 * 60  # We have the token refreshed this many seconds before it expires.
LOCK_FILE = "codex-discussion-login.lock"


class Login:
    """What this server knows about the user's login: where it is kept, and when it expires."""

    def __init__(self) -> None:
        self.home = codex_home()
        # Codex's setting `cli_auth_credentials_store`, or None until a child has reported it.
        self._credentials_store: str | None = None
        self._last_expiry = math.inf  # The token's expiry, as a child has last reported it.

    @property
    def file(self) -> Path:
        return self.home / "auth.json"

    @property
    def is_in_keyring(self) -> bool:
        """Whether the login may be in the system's keyring, where only a new child can read it."""
        return self._credentials_store in ("keyring", "auto")

    def is_due(self) -> bool:
        """Return whether the token expires within OUR_MARGIN, and no API key replaces it."""
        expiry = self._last_expiry if self.is_in_keyring else expiry_of(stored_token(self.home))
        expires_soon = expiry - time.time() < OUR_MARGIN
        return expires_soon and not launch.api_key()

    def needs_refresh(self) -> bool:
        """Return whether the login is due, and a child has confirmed that Codex uses it."""
        return self._last_expiry < math.inf and self.is_due()

    def may_be_due(self) -> bool:
        """Return whether the login is due, or may be kept where we cannot check its expiry."""
        if self.is_due():
            return True
        return self._credentials_store != "file" and not launch.api_key()

    async def prepare(self, codex: Codex, has_lock: bool) -> None:
        """Log a new child in with the API key, or have it refresh a login that is due.

        `has_lock` says whether the child holds the `LoginLock`. Without it, nothing is refreshed.
        """
        self.home = codex.home
        key = launch.api_key()
        if key:
            await codex.use_api_key(key)
        elif has_lock:
            config = await codex.config()
            self._credentials_store = config.cli_auth_credentials_store or "file"
            await codex.read_token_expiry(is_in_keyring=self.is_in_keyring)
            seconds_left = codex.token_expiry - time.time()
            # With less than CODEX_MARGIN left, Codex refreshes the token without being asked.
            if CODEX_MARGIN < seconds_left < OUR_MARGIN:
                await codex.read_token_expiry(is_in_keyring=self.is_in_keyring, refreshes=True)
            self._last_expiry = codex.token_expiry


class LoginLock:
    """The file lock under which a child starts if it may have to refresh the login.

    The child inherits the file descriptor. If this server is killed, the lock therefore holds until
    the child has finished its refresh and exited.
    """

    def __init__(self, login: Login) -> None:
        self._login = login
        self.descriptors: tuple[int, ...] = ()  # The lock file's descriptor, while it is open.

    async def take_if_needed(self, is_wanted: Callable[[], bool]) -> None:
        """Wait for the lock if the login may be due. Raise RPC_TIMEOUT if that takes too long.

        The wait ends early, without the lock, once `is_wanted` returns False.
        """
        home = self._login.home
        if not (self._login.may_be_due() and os.access(home, os.W_OK)):
            return
        self.descriptors = (os.open(home / LOCK_FILE, os.O_RDONLY | os.O_CREAT, 0o600),)
        deadline = time.monotonic() + timing.LOGIN_LOCK
        while is_wanted() and not self._try_to_lock():
            if time.monotonic() > deadline:
                message = "Another process is still refreshing Codex's login. Try again."
                raise DiscussionError("RPC_TIMEOUT", message)
            await asyncio.sleep(0.02)
        if not self._login.may_be_due():  # Another process has refreshed the login meanwhile.
            self.release()

    def release(self) -> None:
        for descriptor in self.descriptors:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
        self.descriptors = ()

    def _try_to_lock(self) -> bool:
        try:
            fcntl.flock(self.descriptors[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
