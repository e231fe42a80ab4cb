"""A watcher on the Flux repository of `benchmarks.flux`, beside single runs of Helm on the same cluster.

python -m benchmarks.deploy [--apps 130] [--commits 15]
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.flux import Files, write_charts, write_repository
from benchmarks.timing import Cost, compare, cost_of, gitops
from benchmarks.watch import megabytes, seconds_until
from tests.support import programs
from tests.support.control_plane import ControlPlane
from tests.support.kube import Kube
from tests.support.loopback import LoopbackServer
from tests.support.workspace import Folder


def commits_to_live(repo: Folder, plane: ControlPlane, apps: int, commits: int) -> list[Cost]:
    kube, log = Kube(plane), plane.folder / "watch.log"
    with log.open("w") as stream:
        command = [*gitops("watch", repo.path, plane), "--entry-point", "clusters/prod"]
        watcher = subprocess.Popen(command, stdout=stream, stderr=stream)

    def is_ready_at(commit: str) -> bool:
        return f"flux-system/flux-system is Ready at {commit[:7]}" in log.read_text()

    def commit(number: int) -> Cost:
        name = f"app-{number * 7 % apps:03}"
        file = repo.path / f"apps/{name}/release.yaml"
        file.write_text(file.read_text().replace("tag: ", f"tag: c{number}-").replace("-'1'", ""))
        head = repo.commit()
        seconds = seconds_until(
            lambda: f":c{number}" in str(kube.get(f"Deployment.apps/{name}/{name}-service")["spec"])
        )
        seconds_until(lambda: is_ready_at(head))
        time.sleep(1)
        return Cost(seconds, megabytes(watcher.pid))

    try:
        print(f"First deploy: {seconds_until(partial(is_ready_at, repo.git('rev-parse', 'HEAD'))):.1f} s", flush=True)
        time.sleep(5)
        return list(map(commit, range(commits)))
    finally:
        watcher.send_signal(signal.SIGTERM)
        watcher.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.deploy")
    parser.add_argument("--apps", type=int, default=130)
    parser.add_argument("--commits", type=int, default=15)
    given = parser.parse_args()
    os.environ["PATH"] = f"{programs.folder()}{os.pathsep}{os.environ['PATH']}"
    os.environ |= {f"GIT_{role}_{key}": "benchmark" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    with (
        tempfile.TemporaryDirectory() as scratch,
        LoopbackServer(partial(Files, directory=f"{scratch}/charts")) as web,
        ControlPlane(Path(scratch, "plane"), audit=False) as plane,
    ):
        top, url = Path(scratch), f"http://127.0.0.1:{web.server_port}"
        os.environ["XDG_CACHE_HOME"] = str(top / "cache")
        write_charts(top, url)
        write_repository(repo := Folder(top / "repo"), given.apps, url)
        repo.git("checkout", "-q", "main")
        ours, chart = commits_to_live(repo, plane, given.apps, given.commits), top / "charts/service-1.0.0.tgz"
        for name, words in (("upgrade", ["--install", f"--kubeconfig={plane.kubeconfig}"]), ("template", [])):
            runs = [
                cost_of(["helm", name, "probe", chart, f"--set=image.tag=t{n}", *words]) for n in range(given.commits)
            ]
            compare("Commit to live", ours, runs, f"one helm {name}", as_slowness=True)


if __name__ == "__main__":
    main()
