"""Reviews the last commits of a clone, and reports the reviews that are wrong, unread or noisy.

    python -m benchmarks.replay CLONE [--commits 20] [--keep FOLDER] [--check] [-- FLAGS OF DIFF]

Each commit is compared with its first parent, at the root and offline. The checks use Git and PyYAML alone, so that
they share no code with what they check. With --check, each review is also compared with one that builds everything.
docs/performance.md has the method and the results.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tests.support.full_review import comparable

MOST_WARNINGS = 5
_UNAVAILABLE = re.compile(r"--offline|could not be fetched")


class Review(NamedTuple):
    commit: str
    verdict: str  # shown, unavailable, no-change, unread, wrong, silent, crash, or for a rehearsal accepted or refused.
    detail: str
    not_expanded: int
    seconds: float


def git(clone: Path, *arguments: str) -> str:
    return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, text=True, errors="replace").stdout


def manifest_commits(clone: Path) -> Iterator[tuple[str, list[str]]]:
    """Each with the manifests, kustomizations and chart files that it changes."""
    for commit in git(clone, "rev-list", "--first-parent", "--min-parents=1", "HEAD").split():
        paths = git(clone, "diff", "--name-only", "--no-renames", "-z", f"{commit}^", commit).split("\0")
        if inputs := [path for path in paths if _is_input(clone, commit, path)]:
            yield commit, inputs


def _is_input(clone: Path, commit: str, path: str) -> bool:
    if "/." in f"/{path}" or not path.endswith((".yaml", ".yml", ".tpl")):
        return False
    text = "".join(_versions(clone, commit, path))
    is_manifest = all(re.search(rf"^{key}:", text, re.MULTILINE) for key in ("apiVersion", "kind", "metadata"))
    return is_manifest or bool(re.search(r"(^|/)(kustomization|Chart|values[^/]*)\.ya?ml$|/templates/", path))


def _versions(clone: Path, commit: str, path: str) -> list[str]:
    return [git(clone, "show", f"{revision}:{path}") for revision in (f"{commit}^", commit)]


def _scalars(text: str) -> Counter[str] | None:
    """None for a template, which is no YAML."""
    try:
        return Counter(
            event.value for event in yaml.parse(text, yaml.CBaseLoader) if isinstance(event, yaml.ScalarEvent)
        )
    except yaml.YAMLError:
        return None


def judge(clone: Path, commit: str, inputs: list[str], document: dict[str, Any]) -> tuple[str, str]:
    files, changes = {file["path"]: file for file in document["files"]}, document["changes"]
    scalars = {path: [_scalars(text) for text in _versions(clone, commit, path)] for path in inputs}
    edited = [path for path, (old, new) in scalars.items() if old is None or old != new]
    if missed := [path for path in edited if files.get(path, {}).get("status") in (None, "no-effect")]:
        return "silent", f"{missed[0]} is neither rendered nor named"
    removes_lines = any(
        row.split("\t")[1] != "0" for row in git(clone, "diff", "--numstat", f"{commit}^", commit).splitlines()
    )
    deletes = [change["id"] for change in changes if change["action"] == "delete" and "counterpart" not in change]
    if deletes and not removes_lines:
        return "wrong", f"{deletes[0]} is deleted by a commit that only adds lines"
    if unread := [file for file in files.values() if file["status"] == "not-read"]:
        others = [file for file in unread if not _UNAVAILABLE.search(file["message"])]
        file = (others or unread)[0]
        return "unread" if others else "unavailable", f"{file['path']}: {file['message']}"
    if not changes:
        return "no-change", f"{edited[0]} is edited, and was rendered" if edited else "only comments or layout change"
    if all(change["action"] == "update" for change in changes):
        shown = json.dumps([change["fields"] for change in changes], ensure_ascii=False)
        words = [
            word
            for old, new in scalars.values()
            if old and new
            for value in new - old
            for word in re.findall(r"[\w.-]+", value)
        ]
        if words and not any(word in shown for word in words) and '"sensitive"' not in shown:
            return "wrong", f"no new value is in the diff, such as {words[0]}"
    return "shown", f"{len(changes)} changes"


def review(clone: Path, commit: str, inputs: list[str], flags: list[str], keep: Path | None, checks: bool) -> Review:
    def run(program: str) -> subprocess.CompletedProcess[str]:
        arguments = [
            "diff",
            str(clone),
            "--ref",
            commit,
            "--base",
            f"{commit}^",
            "-o",
            "json",
            *(flags or ["--offline"]),
        ]
        return subprocess.run([sys.executable, "-m", program, *arguments], capture_output=True, text=True)

    start = time.monotonic()
    done = run("gitops")
    seconds = time.monotonic() - start
    if keep:
        (keep / f"{commit[:10]}.json").write_text(done.stdout + done.stderr * (not done.stdout))
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        return Review(commit, "crash", done.stderr.strip().splitlines()[-1], 0, seconds)
    document = json.loads(done.stdout)
    if checks:
        fast, full = comparable(document), comparable(json.loads(run("tests.support.full_review").stdout))
        if keys := [key for key in fast if fast[key] != full.get(key)]:
            return Review(commit, "wrong", f"with everything built, these differ: {', '.join(keys)}", 0, seconds)
    if rehearsal := document.get("rehearsal"):
        refused = [f"{w['id']}: {w['message']}" for w in document["warnings"] if w["reason"] == "Refused"]
        detail = f"{rehearsal['checked']} checked, {rehearsal['unchecked']} unchecked. {' '.join(refused)}"
        return Review(commit, "refused" if refused else "accepted", detail, 0, seconds)
    count = sum(warning["reason"] == "NotExpanded" for warning in document["warnings"])
    return Review(commit, *judge(clone, commit, inputs, document), count, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--commits", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="write each review's JSON into this folder")
    parser.add_argument("--check", action="store_true", help="compare with a review that builds everything")
    parser.add_argument("flags", nargs="*", help="for gitops diff, in place of --offline")
    given = parser.parse_intermixed_args()
    if given.keep:
        given.keep.mkdir(parents=True, exist_ok=True)
    reviews = []
    for _, (commit, inputs) in zip(range(given.commits), manifest_commits(given.clone), strict=False):
        reviews.append(result := review(given.clone, commit, inputs, given.flags, given.keep, given.check))
        print(
            f"{commit[:10]} {result.seconds:5.1f} s {result.not_expanded:2} {result.verdict:11} {result.detail[:150]}",
            flush=True,
        )
    verdicts = Counter(result.verdict for result in reviews)
    noisy = sum(result.not_expanded > MOST_WARNINGS for result in reviews)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    print(f"{len(reviews)} commits: {counts}; {noisy} noisy")
    sys.exit(bool(noisy or verdicts.keys() & {"crash", "silent", "wrong"}))


if __name__ == "__main__":
    main()
