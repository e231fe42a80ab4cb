"""The real programs that tests run, installed from conda-forge on first use. Run it to print their folder."""

import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest.mock import patch

from filelock import FileLock

from gitops.sources.tools import install_packages

KUBERNETES, HELM = os.environ.get("TEST_KUBERNETES", "1.34"), os.environ.get("TEST_HELM", "4")
PACKAGES = (
    f"kubernetes-server={KUBERNETES}",
    f"kubernetes-client={KUBERNETES}",
    "etcd",
    "actionlint",
    f"kubernetes-helm={HELM}",
    "kustomize",
    "go-sops",
    "age",
    "gnupg",
    "cosign",
    "minio-server",
    "crane",
)
GRAPHVIZ = ("graphviz",)
FLUX = ("flux=2",)
GIT_LFS = ("git-lfs",)
OLDEST_KUBERNETES = ("kubernetes-server=1.29",)
IS_OLDEST_KUBERNETES = KUBERNETES == "1.29"
# Read now, as tests go on to replace these variables.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_ENVIRONMENT = dict(os.environ)


@cache
def folder(packages=PACKAGES):
    prefix = _CACHE / "gitops-test-programs" / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    if not (prefix / "complete").exists():
        print(f"Installing {', '.join(packages)} from conda-forge", file=sys.stderr)
        with patch.dict(os.environ, _ENVIRONMENT, clear=True):
            install_packages(prefix, packages)
    return prefix / "bin"


def helm_folder(major):
    return folder(PACKAGES if str(major) == HELM else (f"kubernetes-helm={major}",))


def program(name):
    return str(folder() / name)


@cache
def registry_program():
    """Debian's, unpacked into the cache, which needs no root. None on a system without apt."""
    if (installed := shutil.which("docker-registry")) or not shutil.which("apt-get"):
        return installed
    prefix = folder().parent.with_name("docker-registry")
    with FileLock(f"{prefix}.lock"):
        if not (found := prefix / "usr/bin/docker-registry").exists():
            (prefix / "lists/partial").mkdir(parents=True, exist_ok=True)
            apt = ["apt-get", "-qq", f"-oDir::State::lists={prefix}/lists", f"-oDir::Cache={prefix}"]
            for command in ([*apt, "update"], [*apt, "download", "docker-registry"]):
                subprocess.run(command, check=True, cwd=prefix, env=_ENVIRONMENT, capture_output=True)
            subprocess.run(["dpkg-deb", "--extract", next(prefix.glob("*.deb")), prefix], check=True)
    return str(found)


def install_browser():
    """Debian's, which takes root. Without it, the tests of the page are skipped."""
    if not shutil.which("chromedriver") and shutil.which("apt-get") and os.geteuid() == 0:
        print("Installing chromium and chromium-driver from Debian", file=sys.stderr)
        packages = ["--no-install-recommends", "chromium", "chromium-driver", "fonts-dejavu-core"]
        for command in (["update"], ["install", "-y", *packages]):
            subprocess.run(["apt-get", "-qq", *command], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    helm_folder(3)
    helm_folder(4)
    folder(OLDEST_KUBERNETES)
    folder(GRAPHVIZ)
    folder(FLUX)
    folder(GIT_LFS)
    registry_program()
    install_browser()
    print(folder())
