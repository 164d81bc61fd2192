"""Several patches of one file become one patch."""

import os

from codex_discussion_mcp.git.combining import combined


async def test_a_line_in_another_encoding_keeps_its_bytes(tmp_path):
    header = "diff --git a/a b/a\n--- a/a\n+++ b/a\n"
    (tmp_path / "a").write_bytes(b"1\n2\ncaf\xe9\n")
    patches = {name: f"{header}@@ -1,2 +1,3 @@\n 1\n+{name}\n 2\n" for name in ("F1", "F2")}
    assert os.fsencode(await combined(patches, tmp_path)).endswith(b"+F1\n+F2\n 2\n caf\xe9\n")
