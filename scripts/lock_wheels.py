"""Writes nix/wheels.json from uv's resolution: `uv run scripts/lock_wheels.py`."""

import json
import os
import subprocess
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from packaging import markers, tags, utils

ROOT = Path(__file__).parent.parent
LOCK = ROOT / "nix/wheels.json"
PYTHON = (3, 13)
SYSTEMS = {
    "x86_64-linux": [f"manylinux_2_{glibc}_x86_64" for glibc in range(34, 4, -1)],
    "aarch64-linux": [f"manylinux_2_{glibc}_aarch64" for glibc in range(34, 4, -1)],
    "aarch64-darwin": list(tags.mac_platforms((11, 0), "arm64")),
}

Json = dict[str, Any]


def inputs() -> Json:
    """All that decides the resolution, but for the index: mirrors lag, and releases are yanked."""
    config = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    return {
        "exclude-newer": config["tool"]["uv"]["exclude-newer"],
        "requirements": [
            *config["project"]["dependencies"],
            *config["project"]["optional-dependencies"]["codex"],
            *config["dependency-groups"]["nix"],
        ],
    }


def resolve() -> Iterator[tuple[str, Json, Json]]:
    """Each system, with each package and the wheel that it gets there."""
    export = "export --frozen --format pylock.toml --no-emit-project --no-dev --extra codex"
    command = [os.environ.get("UV", "uv"), *export.split(), "--group", "nix"]
    packages = tomllib.loads(subprocess.check_output(command, cwd=ROOT, text=True))["packages"]
    for system, platforms in SYSTEMS.items():
        environment = {
            "python_full_version": "{}.{}.0".format(*PYTHON),
            "sys_platform": system.split("-")[1],
        }
        preferred = [
            *tags.cpython_tags(PYTHON, ["cp{}{}".format(*PYTHON)], platforms),
            *tags.compatible_tags(PYTHON, platforms=platforms),
        ]
        for package in packages:
            if "marker" not in package or markers.Marker(package["marker"]).evaluate(environment):
                yield system, package, _best_wheel(package, preferred)


def _best_wheel(package: Json, preferred: list[tags.Tag]) -> Json:
    offered = {}
    for wheel in package["wheels"]:
        file = wheel["url"].rpartition("/")[2]
        for tag in utils.parse_wheel_filename(file)[3]:
            offered[tag] = {"file": file, "sha256": wheel["hashes"]["sha256"]}
    for tag in preferred:
        if tag in offered:
            return offered[tag]
    raise SystemExit(f"{package['name']} has no wheel for {preferred[0]}")


@cache
def _folders(index: str, name: str, version: str) -> dict[str, str]:
    """fetchPypi's `dist`. It is usually the wheel's Python tag, but only the index knows."""
    with urlopen(f"{index.removesuffix('/simple')}/pypi/{name}/json") as response:
        files = json.load(response)["releases"][version]
    return {file["filename"]: file["python_version"] for file in files}


def main() -> None:
    wheels: Json = {system: {} for system in SYSTEMS}
    for system, package, wheel in resolve():
        dist = _folders(package["index"], package["name"], package["version"])[wheel["file"]]
        wheels[system][package["name"]] = {"version": package["version"], "dist": dist, **wheel}
    LOCK.write_text(json.dumps({"inputs": inputs(), "systems": wheels}, indent=1) + "\n")


if __name__ == "__main__":
    main()
