"""Scores the health rules against Argo CD's labels: python -m benchmarks.health CASES.jsonl [--lua FOLDER]"""

from __future__ import annotations

import argparse
import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

import gitops
from gitops.model import Manifest, group_of
from gitops.reconcile.health.general import general_health, standard_health

_Case = tuple[Manifest, str]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.health")
    parser.add_argument("cases", type=Path, help="one JSON object a line, with the keys object and expected")
    parser.add_argument("--lua", type=Path, help="Argo CD's resource_customizations, whose own tests are run")
    arguments = parser.parse_args()
    cases = [(row["object"], row["expected"]) for row in map(json.loads, arguments.cases.read_text().splitlines())]
    held_out = [case for case in cases if zlib.crc32(group_of(case[0]["apiVersion"]).encode()) % 4 == 3]
    _score("All rules", cases, lambda live: gitops.health(live).status)
    _score("The general rule alone", cases, _general)
    _score("The general rule, on the held-out groups", held_out, _general)
    if arguments.lua:
        _run_script_tests(arguments.lua)


def _general(live: Manifest) -> str:
    is_deleting = "deletionTimestamp" in live.get("metadata", {})
    return "Progressing" if is_deleting else (standard_health(live) or general_health(live)).status


def _score(title: str, cases: Sequence[_Case], judge: Callable[[Manifest], str]) -> None:
    pairs = [(judge(live), expected) for live, expected in cases]
    shares = {
        "exact": [found == expected for found, expected in pairs],
        "unhealthy called Healthy": [found == "Healthy" for found, expected in pairs if expected != "Healthy"],
        "healthy called otherwise": [found != "Healthy" for found, expected in pairs if expected == "Healthy"],
    }
    print(f"{title}:", "; ".join(f"{name} {sum(a)} of {len(a)} ({sum(a) / len(a):.1%})" for name, a in shares.items()))


def _run_script_tests(folder: Path) -> None:
    """`Unknown` and `Missing` are not among our four statuses, and count as Progressing."""
    results = []
    for file in sorted(folder.glob("**/health_test.yaml")):
        for test in (test for test in yaml.safe_load(file.read_bytes())["tests"] if "inputPath" in test):
            live: Any = next(yaml.load_all((file.parent / test["inputPath"]).read_bytes(), _Loader))
            expected = test["healthStatus"].get("status", "")
            expected = "Progressing" if expected in ("Unknown", "Missing") else expected
            results.append((found := gitops.health(live, lua=folder)).status == expected)
            if not results[-1]:
                print(f"  {file.parent.relative_to(folder)}: {found.status}, not {expected}: {found.message[:150]}")
    print(f"Argo CD's scripts: {sum(results)} of {len(results)} of their own tests ({sum(results) / len(results):.1%})")


class _Loader(yaml.CSafeLoader):
    """Keeps timestamps as text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
main()
