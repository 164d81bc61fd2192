"""Guesses from what a test run printed. A guess may explain or warn, but refuses no proof."""

import re
from collections.abc import Iterator

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ERROR_TYPE = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception)\b")
_MISSING_NAME = re.compile(
    r"ImportError|ModuleNotFoundError|NameError|has no attribute|ReferenceError|is not a function"
    r"|Cannot find module|cannot find (symbol|function|value|type)|undefined(:| reference)"
    r"|unresolved import|was not declared"
)
_NO_NETWORK = re.compile(
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|in name resolution|Could not resolve host"
    r"|network was disabled",
    re.IGNORECASE,
)
_NO_SOCKET = re.compile(r"not permitted|EPERM", re.IGNORECASE)
_TIMEOUT = re.compile(r"TimeoutError|timed out", re.IGNORECASE)
# A service's Unix socket is not refused. It is missing.
_NO_LISTENER = re.compile(
    r"Connection refused|ECONNREFUSED|connect to local MySQL server|connect to the Docker daemon"
    r"|\bconnect(ion|ing)?\b.{0,200}?(No such file or directory|ENOENT)",
    re.IGNORECASE | re.DOTALL,
)
_READ_ONLY = re.compile(r"Read-only file system|EROFS|Value too large for defined data", re.I)


def plain(output: str) -> str:
    return _COLOUR.sub("", output)


def error_types(output: str) -> set[str]:
    return set(_ERROR_TYPE.findall(output))


def needs_a_service(output: str) -> bool:
    return bool(_NO_LISTENER.search(output))


def needs_the_network(output: str) -> bool:
    return bool(_NO_NETWORK.search(output))


def lacks_a_name(output: str) -> bool:
    """Whether it says that a module, a function or the like does not exist."""
    return bool(_MISSING_NAME.search(output))


def obstacles_in(output: str, no_sockets: str | None, *, is_certain: bool = False) -> Iterator[str]:
    """What the sandbox may have refused a failing run, each with its cure.

    `no_sockets` is the reason why a replay has none, if so. With `is_certain`, a mere timeout
    does not count.
    """
    may_be_a_socket = _NO_SOCKET.search(output) or (_TIMEOUT.search(output) and not is_certain)
    if no_sockets and may_be_a_socket:
        yield (
            f"The run may have needed a socket. A replay has none here: {no_sockets}. Test "
            "without one."
        )
    if needs_the_network(output):
        yield "The run may have tried the network, which a replay lacks. Fetch that first."
    if needs_a_service(output):
        yield (
            "A connection failed: a replay reaches no service of the machine, so the test must "
            "start its own."
        )
    for line in list(filter(_READ_ONLY.search, output.split("\n")))[:1]:
        said = line.strip()[-200:]
        yield f"The run wrote to a path that is read-only here ({said}). Have it use $TMPDIR."
