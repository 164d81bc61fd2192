"""Guesses from a command's output why the command failed.

The patterns are heuristics, so they add explanations and warnings, but never reject a proof.
"""

import re
from collections.abc import Iterator

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The name of an exception class, such as "KeyError" or "NullPointerException".
_ERROR_TYPE = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception)\b")
# How interpreters and compilers report a module, function or variable that does not exist.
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
# A failed connection to a service. A Unix socket's file is absent from the sandbox, so the error
# can also be "connect ENOENT /run/db.sock" instead of "Connection refused".
_NO_LISTENER = re.compile(
    r"Connection refused|ECONNREFUSED|connect to local MySQL server|connect to the Docker daemon"
    r"|\bconnect(ion|ing)?\b.{0,200}?(No such file or directory|ENOENT)",
    re.IGNORECASE | re.DOTALL,
)
# A write that was refused. "Value too large" is EOVERFLOW, which an overlay gives for a write in a
# folder that belongs to another group.
_READ_ONLY = re.compile(r"Read-only file system|EROFS|Value too large for defined data", re.I)


def without_colours(output: str) -> str:
    return _COLOUR.sub("", output)


def error_types(output: str) -> set[str]:
    """Return the names of the exception classes that the output mentions."""
    return set(_ERROR_TYPE.findall(output))


def needs_a_service(output: str) -> bool:
    return bool(_NO_LISTENER.search(output))


def needs_the_network(output: str) -> bool:
    return bool(_NO_NETWORK.search(output))


def reports_missing_name(output: str) -> bool:
    """Return whether the output says that a module, a function or the like does not exist."""
    return bool(_MISSING_NAME.search(output))


def obstacles_in(output: str, no_sockets: str | None, *, is_certain: bool = False) -> Iterator[str]:
    """Yield a message for each limit of the sandbox that may have caused this failing output.

    Each message also says what to do about it. `no_sockets` is the reason why the sandbox allows
    no sockets, or None if it allows them. A test that is denied a socket may simply hang, so a
    timeout counts as a sign of that, unless `is_certain` asks for clear signs only.
    """
    may_need_a_socket = _NO_SOCKET.search(output)
    if not may_need_a_socket and not is_certain:
        may_need_a_socket = _TIMEOUT.search(output)
    if no_sockets and may_need_a_socket:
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
    refused_writes = [line for line in output.split("\n") if _READ_ONLY.search(line)]
    if refused_writes:
        error = refused_writes[0].strip()[-200:]
        yield f"The run wrote to a path that is read-only here ({error}). Have it use $TMPDIR."
