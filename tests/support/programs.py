"""The real programs that tests run, installed from conda-forge on first use. Run it to print their folder."""

import asyncio
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from filelock import FileLock

PACKAGES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "actionlint"]
# Read now, as tests go on to replace these variables.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_ENVIRONMENT = dict(os.environ)


@cache
def folder():
    prefix = _CACHE / "gitops-test-programs" / hashlib.sha256(" ".join(PACKAGES).encode()).hexdigest()[:12]
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            print(f"Installing {', '.join(PACKAGES)} from conda-forge", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            if micromamba := shutil.which("micromamba"):
                command = [micromamba, "create", "-y", "-q", "-p", str(prefix), "-c", "conda-forge", *PACKAGES]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=_ENVIRONMENT)
            else:
                asyncio.run(_install_with_rattler(prefix))
            (prefix / "complete").touch()
    return prefix / "bin"


def program(name):
    return str(folder() / name)


async def _install_with_rattler(prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    print(folder())
