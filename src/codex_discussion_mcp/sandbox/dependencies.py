"""Links a project's installed dependencies, such as .venv and node_modules, into a copy.

One symlink to such a folder would make tests load the original's code instead of the copy's: an
editable install names the original's sources, and a workspace symlink in node_modules is resolved
from its real location. The folder's upper levels are therefore rebuilt in the copy, with their
paths rewritten, and only the packages below them are linked.
"""

import base64
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.files import is_real, relinked
from codex_discussion_mcp.util.ecosystems import IN_A_COPY, NO_INSTALL, OFFLINE, PROGRAM_FOLDERS
from codex_discussion_mcp.util.system import system

MAX_REWRITTEN_BYTES = 2**16
# The files with which an editable install points to its sources, such as "app.pth" and
# "__editable___app_finder.py".
_EDITABLE_INSTALL_FILE = re.compile(r".*\.(pth|egg-link)|_+editable_.*\.py")
# The folders of a virtualenv that are rebuilt: bin, and each part of lib/python3.13/site-packages.
_VIRTUALENV_FOLDER = re.compile(r"bin|lib(64)?|py\w+[\d.]+t?|site-packages")
_CACHES = (".cache", ".vite", ".vite-temp", ".tmp", "__pycache__")


@dataclass(frozen=True)
class DependencyLinker:
    """Links dependencies into one copy, and works out the environment for its commands."""

    access: ReadAccess
    copy: Path  # The root of the copy.

    def link(self, names: list[str], folder: Path) -> dict[str, str]:
        """Link these ignored paths, and return the variables that commands in the copy need.

        `folder` is the parent of the copy and of its tmp folder.
        """
        for name in names:
            self._link_dependency(name)
        return self._variables(folder / "tmp")

    def _link_dependency(self, name: str) -> None:
        source = self.access.root / name
        target = self._in_copy(source)
        # The copied state may have a file or a symlink at this path, or above it.
        if os.path.lexists(target) or not is_real(target.parent):
            return
        with suppress(FileExistsError, NotADirectoryError):
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.path.isfile(source / "pyvenv.cfg"):
                self._link_virtualenv(source)
            elif source.name == "node_modules":
                self._link_node_modules(source)
            else:
                target.symlink_to(source)

    def _link_virtualenv(self, folder: Path) -> None:
        """Rebuild a virtualenv's folder. Scripts and editable installs get the copy's paths."""
        for entry in self._mirror_folder(folder):
            may_be_rebuilt = _VIRTUALENV_FOLDER.fullmatch(entry.name)
            if may_be_rebuilt and entry.is_dir() and folder.name != "site-packages":
                self._link_virtualenv(entry)
            else:
                is_editable_install = bool(_EDITABLE_INSTALL_FILE.fullmatch(entry.name))
                self._link_entry(entry, rewrite=folder.name == "bin" or is_editable_install)

    def _link_node_modules(self, folder: Path) -> None:
        """Rebuild node_modules with its .bin and @scope folders, and link each package."""
        for entry in self._mirror_folder(folder):
            if entry.is_dir() and (entry.name == ".bin" or entry.name.startswith("@")):
                self._link_node_modules(entry)
            else:
                self._link_entry(entry, rewrite=folder.name == ".bin")

    def _mirror_folder(self, folder: Path) -> Iterator[Path]:
        """Create `folder` and its symlinks in the copy, and yield its other entries.

        Caches and hidden files are skipped.
        """
        self._in_copy(folder).mkdir()
        for entry in folder.iterdir():
            is_denied = entry in self.access.private_settings or self.access.hides_name(str(entry))
            if entry.name in _CACHES or is_denied:
                continue
            if entry.is_symlink():
                target = relinked(entry, os.readlink(entry), self.access.root, self.copy)
                self._in_copy(entry).symlink_to(target)
            else:
                yield entry

    def _link_entry(self, entry: Path, *, rewrite: bool) -> None:
        """Symlink `entry` into the copy. With `rewrite`, a small text file is rewritten instead."""
        target = self._in_copy(entry)
        if rewrite and entry.is_file() and entry.stat().st_size < MAX_REWRITTEN_BYTES:
            content = entry.read_bytes()
            if b"\0" not in content:
                target.write_bytes(os.fsencode(self.moved(os.fsdecode(content))))
                target.chmod(entry.stat().st_mode)
                return
        target.symlink_to(entry)

    def moved(self, text: str) -> str:
        """Return `text` with each path in the original project changed to that in the copy."""
        # For the root /a/app, this matches in "/a/app/src", but not in "/a/app2" or "/x/a/app".
        original = rf"(?<![\w./-]){re.escape(str(self.access.root))}(?![\w.-])"
        return re.sub(original, lambda _: str(self.copy), text)

    def _variables(self, temporary: Path) -> dict[str, str]:
        """Return the variables that point tools at the copy, and their caches at `temporary`."""
        originals = self.access.variables
        variables = {}
        for name, value in originals.items():
            moved_value = self.moved(value)
            if moved_value != value:
                variables[name] = moved_value
        programs = program_folders(self._in_copy(self.access.project), self.copy)
        variables |= {name: value.format(copy=self.copy) for name, value in IN_A_COPY.items()}

        environment = None if programs else self._poetrys_environment()
        if environment:
            variables["VIRTUAL_ENV"] = str(environment)
            programs.append(environment / "bin")
        python_path = self._editable_sources(environment)
        if python_path:
            users_python_path = variables.get("PYTHONPATH", originals.get("PYTHONPATH"))
            if users_python_path:
                python_path.append(users_python_path)
            variables["PYTHONPATH"] = ":".join(python_path)

        variables |= OFFLINE
        variables |= NO_INSTALL
        variables |= {
            "CODEX_DISCUSSION_COPY": str(self.copy),
            "PATH": ":".join([*map(str, programs), self.moved(originals["PATH"])]),
            "GIT_CONFIG_GLOBAL": str(temporary / "gitconfig"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "TMPDIR": str(temporary),
            "TMPPREFIX": str(temporary / "zsh"),  # zsh ignores TMPDIR for here-documents.
            "XDG_CACHE_HOME": str(temporary / "cache"),
            "GOCACHE": str(temporary / "go"),
            "npm_config_cache": str(temporary / "npm"),
            "CARGO_HOME": str(self._cargo_home(temporary / "cargo")),
            "POETRY_CONFIG_DIR": str(self._poetry_settings(temporary / "poetry")),
            # A target folder that is shared with other copies would have stale builds.
            "CARGO_TARGET_DIR": str(temporary / "target"),
        }
        return variables

    def _poetrys_environment(self) -> Path | None:
        """Return the virtualenv that Poetry keeps for the original project, if there is one.

        Poetry names it after a hash of the project's path, and so cannot find it from a copy.
        """
        digest = hashlib.sha256(os.fsencode(self.access.project)).digest()
        pattern = f"*-{base64.urlsafe_b64encode(digest).decode()[:8]}-py*"
        environments: list[Path] = []
        for folder in self.access.needed:
            if folder.name == "virtualenvs":
                environments += folder.glob(pattern)
        return max(environments, default=None)

    def _editable_sources(self, environment: Path | None) -> list[str]:
        """Return the copy's paths of the source folders that an outside environment imports from.

        The environment defaults to that of `python3` on PATH. One inside the project gives an
        empty list, because `_link_virtualenv` rewrites its paths.
        """
        python = shutil.which("python3", path=self.access.variables["PATH"])
        if python and not environment:
            environment = Path(python).parent.parent
        if not environment or environment.is_relative_to(self.access.root):
            return []
        sources = []
        for file in environment.glob("lib/python*/site-packages/*.pth"):
            for line in os.fsdecode(file.read_bytes()).splitlines():
                if Path(line).is_relative_to(self.access.root):
                    sources.append(self.moved(line))
        return sources

    def _cargo_home(self, private: Path) -> Path:
        """Make `private` a writable home for Cargo, which has to unpack crates into its home."""
        real = Path(self.access.variables.get("CARGO_HOME") or Path.home() / ".cargo")
        names = ("bin", "config.toml", "config", "git/db", "registry/index", "registry/cache")
        return self._with_links(private, real, names)

    def _poetry_settings(self, private: Path) -> Path:
        """Make `private` a config folder for Poetry, with the user's settings but no auth.toml.

        Poetry stops if it sees an auth.toml that it cannot read.
        """
        settings = self.access.variables.get("XDG_CONFIG_HOME") or ".config"
        real = Path.home() / (system().app_settings or settings) / "pypoetry"
        return self._with_links(private, real, ["config.toml"])

    def _with_links(self, private: Path, real: Path, names: Iterable[str]) -> Path:
        """Link each of `names` in `real` into `private`, unless it holds a credential."""
        for name in names:
            entry = real / name
            if entry.exists() and entry.resolve() not in self.access.private_settings:
                (private / name).parent.mkdir(parents=True, exist_ok=True)
                (private / name).symlink_to(entry)
        return private

    def _in_copy(self, path: Path) -> Path:
        return self.copy / path.relative_to(self.access.root)


def program_folders(project: Path, root: Path) -> list[Path]:
    """Return the folders such as .venv/bin that an activated environment would put on PATH."""
    folders = []
    for parent in dict.fromkeys([project, root]):
        for name in PROGRAM_FOLDERS:
            if (parent / name).is_dir():
                folders.append(parent / name)
    return folders
