"""Scores the health rules against labels: python -m benchmarks.health CASES.jsonl [--lua FOLDER]"""

from __future__ import annotations

import argparse
import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

import gitops
from gitops.model import group_of
from gitops.reconcile.health.crd_hints import hints_from
from gitops.reconcile.health.rules import judge
from gitops.reconcile.health.verdict import NO_STATUS_YET, NO_VERDICT_YET
from gitops.reconcile.schema.kinds import custom_schema

_Case = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.health")
    parser.add_argument("cases", type=Path, help="one JSON object a line, with the keys object and expected")
    parser.add_argument("--lua", type=Path, help="Argo CD's resource_customizations, whose own tests are run")
    arguments = parser.parse_args()
    cases = _read(arguments.cases)
    held_out = [case for case in cases if zlib.crc32(group_of(case["object"]["apiVersion"]).encode()) % 4 == 3]
    _score("All rules", cases, _by_all_rules)
    _score("The general rule alone", cases, _by_general_rule)
    _score("The general rule, on the held-out groups", held_out, _by_general_rule)
    unseen = _read(Path(__file__).with_name("unseen_health.jsonl"))
    _score("Unseen groups, from the object alone", unseen, _by_all_rules)
    _score("Unseen groups, with the CRD", unseen, _with_crd)
    if arguments.lua:
        _run_script_tests(arguments.lua)


def _read(file: Path) -> list[_Case]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def _by_all_rules(case: _Case) -> str:
    return gitops.health(case["object"]).status


def _by_general_rule(case: _Case) -> str:
    """No other rule knows this group."""
    return gitops.health(case["object"] | {"apiVersion": "unknown.example/v1"}).status


def _with_crd(case: _Case) -> str:
    """As on a cluster, once the time that a controller gets to report has passed."""
    version = case["crd"]["spec"]["versions"][0]
    status = custom_schema(version["schema"]["openAPIV3Schema"]).field("status")
    found = judge(case["object"], hints=hints_from(status, case["crd"], version["name"]))
    return "Healthy" if found in (NO_STATUS_YET, NO_VERDICT_YET) else found.status


def _score(title: str, cases: Sequence[_Case], status_of: Callable[[_Case], str]) -> None:
    pairs = [(status_of(case), case["expected"]) for case in cases]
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
