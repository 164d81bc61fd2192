"""Works out the command with which a host can start this installation of the server.

The command has absolute paths, because a host may not have the PATH of the user's shell.
"""

import asyncio
import json
import os
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path
from urllib.parse import unquote, urlsplit

import codex_discussion_mcp
from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import is_run_from_a_cache, state_folder


def command() -> list[str]:
    """Return the program and its first arguments. Under uvx, first make a lasting installation."""
    uv = os.environ.get("UV")
    if uv and is_run_from_a_cache():
        return [_lasting_installation(uv)]
    if Path(sys.argv[0]).name == COMMAND:
        return [os.path.abspath(sys.argv[0])]
    # Both -I and -EP keep the current folder and PYTHONPATH out of `sys.path`. Otherwise a module
    # in the user's project could shadow one of ours.
    flag = "-I" if sys.flags.isolated else "-EP"
    return [sys.executable, flag, "-m", codex_discussion_mcp.__name__]


def _lasting_installation(uv: str) -> str:
    """Install this package into our state folder with uv, and return the path of its script.

    An entry that ran uvx would need the package index whenever uv's cache is stale or was cleaned.
    """
    folder = state_folder() / "installation"
    env = os.environ | {"UV_TOOL_DIR": str(folder), "UV_TOOL_BIN_DIR": str(folder / ".bin")}
    python = os.path.realpath(sys.executable)
    words = [uv, "tool", "install", "--quiet", "--force", "--python", python, _requirement()]
    done = subprocess.run(words, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise invalid(f"uv could not install the server for the host: {done.stderr.strip()}")
    return str(folder / ".bin" / COMMAND)


def keep_from_garbage_collection() -> None:
    """If Nix built this package, register it as a root for Nix's garbage collector.

    Nothing else refers to what `nix run` builds, so a collection would break the host's entry.
    """
    if not sys.prefix.startswith("/nix/store/"):
        return
    package = Path(*Path(sys.prefix).parts[:4])  # /nix/store/HASH-NAME
    root = state_folder() / package.name
    pin = ["nix-store", "--realise", str(package), "--indirect", "--add-root", str(root)]
    try:
        subprocess.run(pin, check=True, stdout=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError) as error:
        print(
            f"{package} could not be protected from Nix's garbage collector ({error}). "
            "If Nix deletes it, run `install` again.",
            file=sys.stderr,
        )


def _requirement() -> str:
    """Return a requirement that installs this package again from where it came.

    An installer records that origin in `direct_url.json`, unless it was a package index.
    """
    extra = "[codex]" if util.find_spec("codex_cli_bin") else ""
    origin = json.loads(metadata.distribution(COMMAND).read_text("direct_url.json") or "{}")
    match origin:
        case {"url": url, "vcs_info": {"vcs": vcs, "commit_id": commit}}:
            return f"{COMMAND}{extra} @ {vcs}+{url}@{commit}"
        case {"url": url, "dir_info": _}:
            folder = Path(unquote(urlsplit(url).path))
            commit = _commit_to_pin(folder)
            if commit:
                return f"{COMMAND}{extra} @ git+{url}@{commit}"
            return f"{COMMAND}{extra} @ {url}"
        case {"url": url}:
            return f"{COMMAND}{extra} @ {url}"
    return f"{COMMAND}{extra}=={codex_discussion_mcp.__version__}"


def _commit_to_pin(folder: Path) -> str | None:
    """Return the folder's HEAD commit and tell the user, or None if it is not a clone's root.

    Without a pinned commit, the host would run whatever uv has cached for that folder.
    """
    if root_of(folder) != folder:
        return None
    commit = asyncio.run(Git(folder).commit("HEAD"))
    if not commit:
        return None
    print(
        f"Installing this server from commit {commit[:12]}, without uncommitted edits.",
        file=sys.stderr,
    )
    return commit
