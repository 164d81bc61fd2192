"""The command that starts this very installation again, from a host with a bare PATH."""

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
    uv = os.environ.get("UV")
    if uv and is_run_from_a_cache():
        return [_lasting_installation(uv)]
    if Path(sys.argv[0]).name == COMMAND:
        return [os.path.abspath(sys.argv[0])]
    # Without either flag, a module in the host's project could shadow one of ours.
    flag = "-I" if sys.flags.isolated else "-EP"
    return [sys.executable, flag, "-m", codex_discussion_mcp.__name__]


def _lasting_installation(uv: str) -> str:
    """uvx would ask the package index again whenever its cache is stale or has been cleaned."""
    folder = state_folder() / "installation"
    env = os.environ | {"UV_TOOL_DIR": str(folder), "UV_TOOL_BIN_DIR": str(folder / ".bin")}
    python = os.path.realpath(sys.executable)
    words = [uv, "tool", "install", "--quiet", "--force", "--python", python, _source()]
    done = subprocess.run(words, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise invalid(f"uv could not install the server for the host: {done.stderr.strip()}")
    return str(folder / ".bin" / COMMAND)


def keep_from_garbage_collection() -> None:
    """Gives this package a garbage collector's root, if Nix built it.

    Nothing holds on to what `nix run` built, so the entry would stop working one day.
    """
    if not sys.prefix.startswith("/nix/store/"):
        return
    package = Path(*Path(sys.prefix).parts[:4])
    root = state_folder() / package.name
    pin = ["nix-store", "--realise", str(package), "--indirect", "--add-root", str(root)]
    try:
        subprocess.run(pin, check=True, stdout=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Nix may collect {package}; install again if so. ({error})", file=sys.stderr)


def _source() -> str:
    extra = "[codex]" if util.find_spec("codex_cli_bin") else ""
    origin = json.loads(metadata.distribution(COMMAND).read_text("direct_url.json") or "{}")
    match origin:
        case {"url": url, "vcs_info": {"vcs": vcs, "commit_id": commit}}:
            return f"{COMMAND}{extra} @ {vcs}+{url}@{commit}"
        case {"url": url, "dir_info": _} if commit := _head_of(Path(unquote(urlsplit(url).path))):
            return f"{COMMAND}{extra} @ git+{url}@{commit}"
        case {"url": url}:
            return f"{COMMAND}{extra} @ {url}"
    return f"{COMMAND}{extra}=={codex_discussion_mcp.__version__}"


def _head_of(clone: Path) -> str | None:
    """The commit to pin an entry to.

    Unpinned, the host would run whatever uv has cached for that folder.
    """
    if root_of(clone) != clone or not (commit := asyncio.run(Git(clone).commit("HEAD"))):
        return None
    print(f"The entry runs commit {commit[:12]}, without uncommitted edits.", file=sys.stderr)
    return commit
