"""Makes docs/review.svg from a real review in a terminal. The model's answers are scripted."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "smoke"))

import sample  # noqa: E402
from in_a_terminal import drawn_by  # noqa: E402
from scratch import Scratch  # noqa: E402
from scripted_model import ScriptedModel  # noqa: E402

# Rich's own template would load a font from the network.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, Consolas, monospace; white-space: pre; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        user = Scratch(Path(folder), model.url)
        subprocess.run(["git", "init", "--quiet"], cwd=user.project, check=True)
        (user.project / "pages.sh").write_text(sample.FAULTY)
        model.script(*sample.REVIEW)
        command = ["codex-discussion-mcp", "review", "--prove"]
        env = user.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{user.env['PATH']}"}
        drawn = b"".join(drawn_by(command, env, user.project)).decode().replace("\r\n", "\n")
    # The live view before this line has been erased from the screen.
    drawn = drawn[drawn.rindex("\n", 0, drawn.index("Review: uncommitted")) :]
    console = Console(record=True, width=80)
    console.print(Text(f"$ {' '.join(command)}", "bold"), end="")
    console.print(Text.from_ansi(drawn.replace(str(user.project), "~/shop").rstrip()))
    picture = console.export_svg(title="", code_format=TEMPLATE, unique_id="review")
    (ROOT / "docs/review.svg").write_text(picture)


if __name__ == "__main__":
    main()
