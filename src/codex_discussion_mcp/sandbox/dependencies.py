"""Makes ignored folders usable in a copy without copying them, and so that they load its code.

A plain link would not do. An editable install names the original's sources, and a workspace link
is resolved from where it really lies.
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
_NAMES_SOURCES = re.compile(r".*\.(pth|egg-link)|_+editable_.*\.py")
_CACHES = (".cache", ".vite", ".vite-temp", ".tmp", "__pycache__")


@dataclass(frozen=True)
class DependencyLinker:
    access: ReadAccess
    copy: Path

    def link(self, names: list[str], folder: Path) -> dict[str, str]:
        """Links these ignored paths. Returns the variables that commands in the copy need."""
        for name in names:
            self._borrow(name)
        return self._variables(folder / "tmp")

    def _borrow(self, name: str) -> None:
        source = self.access.root / name
        target = self._in_copy(source)
        # In another state of the repository, that place may hold a file or a link.
        if os.path.lexists(target) or not is_real(target.parent):
            return
        with suppress(FileExistsError, NotADirectoryError):
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.path.isfile(source / "pyvenv.cfg"):
                self._virtualenv(source)
            elif source.name == "node_modules":
                self._packages(source)
            else:
                target.symlink_to(source)

    def _virtualenv(self, folder: Path) -> None:
        for entry in self._entries(folder):
            is_on_the_way = re.fullmatch(r"bin|lib(64)?|py\w+[\d.]+t?|site-packages", entry.name)
            if is_on_the_way and entry.is_dir() and folder.name != "site-packages":
                self._virtualenv(entry)
            else:
                names_sources = bool(_NAMES_SOURCES.fullmatch(entry.name))
                self._link(entry, rewrite=folder.name == "bin" or names_sources)

    def _packages(self, folder: Path) -> None:
        for entry in self._entries(folder):
            if entry.is_dir() and (entry.name == ".bin" or entry.name.startswith("@")):
                self._packages(entry)
            else:
                self._link(entry, rewrite=folder.name == ".bin")

    def _entries(self, folder: Path) -> Iterator[Path]:
        """Makes the folder and the links in it, and gives what else it has."""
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

    def _link(self, entry: Path, *, rewrite: bool) -> None:
        target = self._in_copy(entry)
        is_small = rewrite and entry.is_file() and entry.stat().st_size < MAX_REWRITTEN_BYTES
        if is_small and b"\0" not in (text := entry.read_bytes()):
            target.write_bytes(os.fsencode(self.moved(os.fsdecode(text))))
            target.chmod(entry.stat().st_mode)
        else:
            target.symlink_to(entry)

    def moved(self, text: str) -> str:
        """The text with the original's paths turned into the copy's."""
        original = rf"(?<![\w./-]){re.escape(str(self.access.root))}(?![\w.-])"
        return re.sub(original, lambda _: str(self.copy), text)

    def _variables(self, temporary: Path) -> dict[str, str]:
        given = self.access.variables
        moved = {k: self.moved(v) for k, v in given.items() if self.moved(v) != v}
        programs = program_folders(self._in_copy(self.access.project), self.copy)
        moved |= {name: value.format(copy=self.copy) for name, value in IN_A_COPY.items()}
        environment = None if programs else self._poetrys_environment()
        if environment:
            moved["VIRTUAL_ENV"] = str(environment)
            programs.append(environment / "bin")
        sources = self._installed_elsewhere(environment)
        if sources:
            moved["PYTHONPATH"] = ":".join(
                filter(None, [*sources, moved.get("PYTHONPATH", given.get("PYTHONPATH"))])
            )
        return (
            moved
            | OFFLINE
            | NO_INSTALL
            | {
                "CODEX_DISCUSSION_COPY": str(self.copy),
                "PATH": ":".join([*map(str, programs), self.moved(given["PATH"])]),
                "GIT_CONFIG_GLOBAL": str(temporary / "gitconfig"),
                "GIT_CONFIG_NOSYSTEM": "1",
                "TMPDIR": str(temporary),
                "TMPPREFIX": str(temporary / "zsh"),
                "XDG_CACHE_HOME": str(temporary / "cache"),
                "GOCACHE": str(temporary / "go"),
                "npm_config_cache": str(temporary / "npm"),
                "CARGO_HOME": str(self._cargo_home(temporary / "cargo")),
                "POETRY_CONFIG_DIR": str(self._poetry_settings(temporary / "poetry")),
                "CARGO_TARGET_DIR": str(temporary / "target"),  # A shared one has stale builds.
            }
        )

    def _poetrys_environment(self) -> Path | None:
        """Poetry names an environment after the project's path, so it finds none for a copy."""
        digest = hashlib.sha256(os.fsencode(self.access.project)).digest()
        pattern = f"*-{base64.urlsafe_b64encode(digest).decode()[:8]}-py*"
        folders = (folder for folder in self.access.needed if folder.name == "virtualenvs")
        return max((each for folder in folders for each in folder.glob(pattern)), default=None)

    def _installed_elsewhere(self, environment: Path | None) -> list[str]:
        """The copy's twins of the source folders that a Python outside the project loads."""
        python = shutil.which("python3", path=self.access.variables["PATH"])
        if python and not environment:
            environment = Path(python).parent.parent
        if not environment or environment.is_relative_to(self.access.root):
            return []
        files = environment.glob("lib/python*/site-packages/*.pth")
        lines = (line for file in files for line in os.fsdecode(file.read_bytes()).splitlines())
        return [self.moved(line) for line in lines if Path(line).is_relative_to(self.access.root)]

    def _cargo_home(self, private: Path) -> Path:
        """A writable home for Cargo, which unpacks crates beside the registry's cache."""
        real = Path(self.access.variables.get("CARGO_HOME") or Path.home() / ".cargo")
        names = ("bin", "config.toml", "config", "git/db", "registry/index", "registry/cache")
        return self._with_links(private, real, names)

    def _poetry_settings(self, private: Path) -> Path:
        """Poetry's settings without auth.toml. Poetry stops if it sees that and cannot read it."""
        settings = self.access.variables.get("XDG_CONFIG_HOME") or ".config"
        real = Path.home() / (system().app_settings or settings) / "pypoetry"
        return self._with_links(private, real, ["config.toml"])

    def _with_links(self, private: Path, real: Path, names: Iterable[str]) -> Path:
        """Fills the folder `private` with links to those entries of `real` that may be read."""
        for name in names:
            entry = real / name
            if entry.exists() and entry.resolve() not in self.access.private_settings:
                (private / name).parent.mkdir(parents=True, exist_ok=True)
                (private / name).symlink_to(entry)
        return private

    def _in_copy(self, path: Path) -> Path:
        return self.copy / path.relative_to(self.access.root)


def program_folders(project: Path, root: Path) -> list[Path]:
    """The project's own programs, which come first on PATH as in an activated environment."""
    folders = (
        folder / name for folder in dict.fromkeys([project, root]) for name in PROGRAM_FOLDERS
    )
    return [folder for folder in folders if folder.is_dir()]
