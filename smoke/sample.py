"""A small defect, and what the scripted reviewer says about it."""

import json

FAULTY = "echo $(($1 / $2))\n"
FIXED = "echo $((($1 + $2 - 1) / $2))\n"
_FINDING = {
    "id": None,
    "title": "The last page is lost",
    "body": "11 items at 10 a page give 1 page, not 2.",
    "priority": 1,
    "confidence": 0.9,
    "path": "pages.sh",
    "startLine": 1,
    "endLine": 1,
    "proof": {
        "command": 'n=$(sh pages.sh 11 10); echo "pages: $n"; [ "$n" = 2 ]',
        "test": "",
        "fix": f"--- a/pages.sh\n+++ b/pages.sh\n@@ -1 +1 @@\n-{FAULTY}+{FIXED}",
    },
}
REPORT = json.dumps({"reviewed": True, "summary": "One defect.", "findings": [_FINDING]})
