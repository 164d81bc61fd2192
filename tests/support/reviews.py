"""What a scripted reviewer answers."""

import json
import re
import shlex

from scripted_model import call, say
from traps import in_copy, write


def finding(title="Off by one", line=2, **more):
    place = {"path": "notes.txt", "startLine": line, "endLine": line}
    facts = {"id": None, "title": title, "body": "Why.", "priority": 1, "confidence": 0.8}
    return facts | place | more


def report(*findings, **more):
    return json.dumps({"reviewed": True, "summary": "Looked.", "findings": findings} | more)


def reports(*findings, **more):
    return say(report(*findings, **more))


def brief_in(request):
    return json.loads(request.question.rpartition("<brief>")[2].partition("\n</brief>")[0])


def diff(name, old, new, followed_by=None):
    """Of a file with one line, or of the first of two. With `old` None, the file is new."""
    if followed_by:
        return f"--- a/{name}\n+++ b/{name}\n@@ -1,2 +1,2 @@\n-{old}\n+{new}\n {followed_by}\n"
    if old is None:
        return f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+{new}\n"
    return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


def proved(title, command, test="", fix=""):
    """A finding for `proves`, with the diffs of its two steps."""
    return finding(title, proof={"command": command, "test": test, "fix": fix})


def statuses(result):
    return {each["title"]: each["proof"]["status"] for each in result["review"]["findings"]}


FIX = diff("value", "wrong", "right")
CHECK = "cat value; grep -qx right value"


def ids_in(result):
    return [each["id"] for each in result["review"]["findings"]]


def proving(command, test="true", fix="true"):
    """The steps of one captured proof. `test` and `fix` are commands that make those edits."""
    return [
        in_copy(test),
        call("proof_test", {"command": command}),
        in_copy(fix),
        call("proof_fix", {}),
    ]


def proves(*findings, **more):
    """The steps of a reviewer that makes each finding's proof with the tools, and then reports."""

    def applying(diff, *, resets=False):
        first = "git checkout -q .; git clean -fdq" if resets else ":"
        return in_copy(
            f"{first}; printf %s {shlex.quote(diff)} | git apply --recount --allow-empty"
        )

    return proving_with(applying, *findings, **more)


def proving_with(applying, *findings, **more):
    """The same, where `applying` gives the step that applies a diff to the copy."""
    proofs = [each["proof"] for each in findings if isinstance(each.get("proof"), dict)]
    steps = []
    for number, proof in enumerate(proofs):
        if number or proof["test"]:
            steps.append(applying(proof["test"], resets=True))
        steps.append(call("proof_test", {"command": proof["command"]}))
        if proof["fix"]:
            steps.append(applying(proof["fix"]))
        steps.append(call("proof_fix", {}))

    def answer(request):
        names = re.findall(r"Name: (proof-\d+)", json.dumps(request.body))[-len(proofs) :]
        named = [
            each | {"proof": names.pop(0)} if each.get("proof") in proofs else each
            for each in findings
        ]
        return report(*named, **more)

    return [*steps, say(answer)]


def proof_in(result):
    return result["review"]["findings"][0]["proof"]


def large_change(project, modules=4):
    """New modules with their tests, of which each pair fills a part."""
    for number in range(modules):
        write(project / f"src/module{number}.py", f"value = {number}  # padding\n" * 3000)
        write(project / f"tests/test_module{number}.py", "assert True\n" * 1000)


def files_in(request):
    """Those whose diff the request has."""
    material = request.question.partition("<material-")[2].partition("</material-")[0]
    return re.findall(r"^\+\+\+ b/(.*)", material, re.MULTILINE)


def notebook(*sources, plot=""):
    output = {"output_type": "display_data", "data": {"image/png": plot}}
    cells = [
        {"cell_type": "code", "outputs": [output], "source": source.splitlines(keepends=True)}
        for source in sources
    ]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1)
