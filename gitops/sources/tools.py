"""Finds the programs that gitops runs, and installs them from conda-forge when it is asked to."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gitops.errors import UsageError

API_SERVER, ETCD = "kube-apiserver", "etcd"
# The conda-forge package of each program.
PACKAGES = {
    "helm": "kubernetes-helm",
    "kustomize": "kustomize",
    "sops": "go-sops",
    ETCD: "etcd",
    API_SERVER: "kubernetes-server",
    "cosign": "cosign",
    "gpg": "gnupg",
    "git-lfs": "git-lfs",
}
USUAL = ("helm", "kustomize", "sops", ETCD, API_SERVER)
_COMPLETE = "complete"


def tools_folder() -> Path:
    """It is not in the cache, whose files may be deleted at any time."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "gitops", "tools").absolute()


def candidates(name: str) -> Iterator[str]:
    """Each copy of a program, in the order of preference."""
    assets = os.environ.get("KUBEBUILDER_ASSETS", "") if name in (API_SERVER, ETCD) else ""
    for found in (assets and shutil.which(name, path=assets), shutil.which(name)):
        if found:
            yield os.path.abspath(found)
    installed = [marker.parent for marker in tools_folder().glob(f"{name}*/{_COMPLETE}")]
    # The newest API server comes first.
    for prefix in sorted(installed, key=lambda path: list(map(int, re.findall(r"\d+", path.name))), reverse=True):
        if found := shutil.which(name, path=prefix / "bin"):
            yield found


def path_with(name: str) -> str:
    """A PATH on which Git finds a program that it runs for us."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *map(os.path.dirname, candidates(name))])


def install_command(name: str, kube_version: str = "") -> str:
    flags = f" --kube-version {kube_version}" if kube_version else "" if name in USUAL else f" {name}"
    return f"gitops tools install{flags}"


def install(name: str, version: str = "") -> Path:
    """Returns the program's path. `version` is a prefix such as 1.33. What is installed already is kept."""
    prefix = tools_folder() / "-".join(filter(None, (name, version)))
    install_packages(prefix, [f"{PACKAGES[name]}={version}" if version else PACKAGES[name]])
    return prefix / "bin" / name


def install_packages(prefix: Path, packages: Sequence[str]) -> None:
    import asyncio

    from filelock import FileLock

    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{prefix}.lock"):
            if not (prefix / _COMPLETE).exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_solve_and_install(prefix, packages))
                (prefix / _COMPLETE).touch()
    except OSError as error:
        raise UsageError(f"{prefix} cannot be written: {error.strerror}. Set XDG_DATA_HOME.") from None


async def _solve_and_install(prefix: Path, packages: Sequence[str]) -> None:
    import rattler

    try:
        gateway, system = rattler.Gateway(cache_dir=prefix.parent / ".index"), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], list(packages), gateway, virtual_packages=system)
        with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
            await rattler.install(records, prefix, cache_dir=Path(downloads), show_progress=False)
    except OSError:
        raise
    except Exception as error:  # The library's errors have no common base class.
        raise UsageError(f"{', '.join(packages)} cannot be installed from conda-forge: {str(error).strip()}") from None
