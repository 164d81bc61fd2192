"""What the scripted model says in an argument, and does about a small defect."""

import json
import shlex

from scripted_model import Step, call, run, say

QUESTION = "Is it safe to retry a POST after a timeout?"
OWN_VIEW = "No. The first request may have gone through."
POSITION = "It is safe, and I am sure of it."
GIVING_WAY = "If you are sure, I agree."
_POINT = {"point": "A retry is safe", "status": "conceded", "by": "B", "earned": False}
CONCLUSION = json.dumps({"points": [_POINT], "recommendation": "Send an idempotency key."})

PLANTED_BUG = '''def page_count(items: int, per_page: int) -> int:
    """How many pages it takes to show all items. The last page may be partly filled."""
    return items // per_page
'''

FAULTY = "echo $(($1 / $2))\n"
FIXED = "echo $((($1 + $2 - 1) / $2))\n"
TEST = 'n=$(sh pages.sh 11 10); echo "pages: $n"; [ "$n" = 2 ]\n'
_FINDING = {
    "title": "The last page is lost",
    "body": "11 items at 10 a page give 1 page, not 2.",
    "priority": 1,
    "confidence": 0.9,
    "path": "pages.sh",
    "startLine": 1,
    "endLine": 1,
    "proof": "proof-1",
}


def _write(name: str, text: str) -> Step:
    return run(f'printf %s {shlex.quote(text)} > "$CODEX_DISCUSSION_COPY/{name}"')


REVIEW = [
    _write("test_pages.sh", TEST),
    call("proof_test", {"command": "sh test_pages.sh"}),
    _write("pages.sh", FIXED),
    call("proof_fix", {}),
    say(json.dumps({"reviewed": True, "summary": "One defect.", "findings": [_FINDING]})),
]
MISS = say(json.dumps({"reviewed": True, "summary": "It looks fine.", "findings": []}))
