"""Scores our review against ReviewBench's golden files. THIS USES YOUR CODEX QUOTA.

It runs one review for each pull request, and can be stopped and run again: what is done is kept.
Flags after -- go to `review`, as in: GOLDEN CLONES OUT -- --effort high --verify
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from codex_discussion_mcp import COMMAND

Json = dict[str, Any]
NEAR_LINES = 3
NO_DEFECTS = ("maintainability", "test", "doc")  # Categories that our rubric leaves out.


class NotReviewedError(Exception):
    pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("golden", type=Path, help="a folder of golden files")
    parser.add_argument("clones", type=Path, help="a folder of clones, as OWNER/NAME or NAME")
    parser.add_argument("out", type=Path, help="a folder for the candidate files")
    parser.add_argument("flags", nargs="*", help="flags of `review`, after --")
    options = parser.parse_args()
    cases = [json.loads(path.read_bytes()) for path in sorted(options.golden.glob("*.json"))]
    if not cases:
        parser.error(f"{options.golden} has no golden files")
    runs = options.out / "runs"  # Apart, so that the folder holds nothing but candidates.
    runs.mkdir(parents=True, exist_ok=True)
    done = {path.stem: json.loads(path.read_bytes()) for path in runs.glob("*.json")}
    if any(run["flags"] != options.flags for run in done.values()):
        parser.error(f"{options.out} has reviews with other flags. Choose another folder.")
    to_do = [case for case in cases if case["pr_key"] not in done]
    print(
        f"This uses your Codex quota: {len(to_do)} of {len(cases)} reviews are to run.", flush=True
    )

    for case in to_do:
        try:
            result = review(case["pr"], options.clones, options.flags)
        except (NotReviewedError, subprocess.CalledProcessError) as error:
            print(f"{case['pr_key']}: not reviewed. {error}", flush=True)
            continue
        candidate = {"pr": case["pr"], "agent": COMMAND, "findings": candidates_in(result)}
        run = {"flags": options.flags, "usage": result.get("usage", {}), **candidate}
        save(options.out / f"{case['pr_key']}.json", candidate)
        save(runs / f"{case['pr_key']}.json", run)
        done[case["pr_key"]] = run
    scored = [(case, done[case["pr_key"]]) for case in cases if case["pr_key"] in done]
    print(f"Reviewed: {len(scored)} of {len(cases)} pull requests")
    if scored:
        print(score(scored))
    return 0 if len(scored) == len(cases) else 1


def review(pr: Json, clones: Path, flags: list[str]) -> Json:
    """Reviews in a checkout of its own, so that the files on disk are those of the head."""
    owner, name = pr["repo"].removesuffix(".git").split("/")[-2:]
    if not (clone := next(filter(Path.is_dir, [clones / owner / name, clones / name]), None)):
        raise NotReviewedError(f"There is no clone at {clones / owner / name}.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["git", "clone", "-q", "--shared", "--no-checkout", clone, folder], check=True
        )
        subprocess.run(["git", "-C", folder, "checkout", "-q", "--detach", pr["head"]], check=True)
        command = [sys.executable, "-I", "-m", "codex_discussion_mcp", "review", *flags]
        # The benchmark's answers are public, so the model must not search the web.
        command += ["--no-web-search", "--format=json", f"--range={pr['base']}...{pr['head']}"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    results = json.loads(done.stdout or "{}").get("results")
    if not results or results[0]["review"]["verdict"] == "notReviewed":
        raise NotReviewedError(" ".join(done.stderr.split())[-500:])
    return dict(results[0])


def candidates_in(result: Json) -> list[Json]:
    return [
        {
            "file": finding["path"],
            "start_line": max(finding["startLine"], 1),
            "end_line": max(finding["endLine"], 1),
            "message": f"{finding['title']}\n\n{finding['body']}",
            "producer": COMMAND,
        }
        for finding in result["review"]["findings"]
        if finding.get("check", {}).get("status") != "refuted"
    ]


def score(scored: list[tuple[Json, Json]]) -> str:
    found = [
        any(is_at(defect, finding) for finding in run["findings"])
        for case, run in scored
        for defect in case["findings"]
        if defect["tp_fp"] == "tp" and defect["severity"] in ("high", "medium")
        if not defect["category"].startswith(NO_DEFECTS)
    ]
    share = f" ({sum(found) / len(found):.0%})" if found else ""
    findings = sum(len(run["findings"]) for _, run in scored) / len(scored)
    read, written = (
        sum(r["usage"].get(k, 0) for _, r in scored) for k in ("inputTokens", "outputTokens")
    )
    return (
        f"Recall on high and medium defects, by place: {sum(found)} of {len(found)}{share}\n"
        f"Findings a pull request: {findings:.1f}\n"
        f"Tokens: {read:,} in, {written:,} out"
    )


def is_at(defect: Json, finding: Json) -> bool:
    """By place alone: a finding about something else on those lines counts too."""
    last = min(defect["end_line"], finding["end_line"])
    gap: int = max(defect["start_line"], finding["start_line"]) - last
    return defect["file"] == finding["file"] and gap <= NEAR_LINES


def save(path: Path, value: Json) -> None:
    (draft := path.with_suffix(".part")).write_text(json.dumps(value, indent=2) + "\n")
    os.replace(draft, path)


if __name__ == "__main__":
    sys.exit(main())
