"""Runs the commands of each walkthrough in one shell, and looks for the output that the page shows."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.forge import Forge
from tests.support.kube import eventually
from tests.support.workspace import ROOT

_STEP = re.compile(r"^\$ (.*<<END\n(?s:.*?)\nEND|.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
# A reader types more slowly than a watcher works, so these are repeated until they show what the page does.
_LOOKS = ("kubectl get ", "grep ")


@contextmanager
def shell_in(folder):
    """Gives a function that runs a command, and returns its exit code and output."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash"], cwd=folder, env=environment, text=True, start_new_session=True, **pipes) as bash:

        def run(command):
            bash.stdin.write(f"{command}\nprintf '\\n--- %s\\n' $?\n")
            bash.stdin.flush()
            lines = []
            while not (end := re.fullmatch(r"--- (\d+)\n", line := bash.stdout.readline())):
                assert line, "".join(lines)
                lines.append(line)
            return int(end[1]), "".join(lines)

        try:
            yield run
        finally:
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)


def follow(page, folder):
    steps = _STEP.findall((ROOT / "docs" / page).read_text())
    assert len(steps) > 5
    with shell_in(folder) as run:
        for command, shown in steps:
            if command.startswith(_LOOKS):
                eventually(lambda command=command, shown=shown: not missing(shown, run(command)[1]))
            code, output = run(command)
            finds_changes = command.startswith("gitops diff") and ";" not in command
            assert (code, missing(shown, output)) == (1 if finds_changes else 0, []), output


def missing(shown, output):
    return [line for line in shown.splitlines() if line not in output]


def test_the_first_review(tmp_path, monkeypatch):
    with Forge("github", tmp_path) as forge:
        for name, value in forge.environment.items():
            monkeypatch.setenv(name, value)
        follow("first-review.md", tmp_path)
    [comment] = forge.comments
    assert "it still refers to `ConfigMap/default/settings`" in comment["body"]


def test_the_first_watcher(kube, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kube.plane.kubeconfig))
    follow("first-watcher.md", tmp_path)
    assert kube.get("Namespace/hello") is None
