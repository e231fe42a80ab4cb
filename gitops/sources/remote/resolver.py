"""Resolves each kind of remote to a digest, checks its signature, and gets what that digest stands for."""

from __future__ import annotations

import re
from contextlib import suppress

from msgspec.structs import astuple

from gitops.core.structs import replace
from gitops.errors import FetchError, SourceError
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import cache_folder, key_of
from gitops.sources.mirrors import mirrored
from gitops.sources.remote import charts, signatures
from gitops.sources.remote.address import Keys, Remote, split_reference
from gitops.sources.remote.bucket import fetch_prefix
from gitops.sources.remote.files import DigestMismatchError, fetch_file
from gitops.sources.remote.git_trees import open_mirror, tree_at
from gitops.sources.remote.login import Login, helm_repositories
from gitops.sources.remote.packs import PackedTree
from gitops.sources.remote.registry import Registry
from gitops.sources.remote.versions import is_range, newest
from gitops.sources.repository import CommitTree

_EXACT = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?")


def resolve_commit(remote: Remote, login: Login, keys: Keys, build: BuildContext) -> tuple[CommitTree, str]:
    with open_mirror(remote.url, login) as mirror:
        commit, named = mirror.resolve(remote.version or None, build.offline)
    if keys != Keys():
        # A signed tag vouches only for the name in it. A server could offer an old one under a new name.
        header = mirror.repository.output("cat-file", "tag", named) if named != commit else ""
        tag = next(iter(re.findall(r"^tag (.*)$", header, re.MULTILINE)), "")
        wanted = remote.version.removeprefix("refs/tags/")
        vouches = bool(tag) and (tag == wanted or (is_range(wanted) and newest(wanted, [tag]) == tag))
        signatures.verify_commit(mirror.repository, commit, named if vouches else "", keys, mirror.url)
    return tree_at(mirror.repository, commit, remote.url, login, build), commit


def resolve_pack(remote: Remote, login: Login, keys: Keys, build: BuildContext) -> tuple[PackedTree, str]:
    """What a source last resolved to is noted in the cache, for `--offline` and for versions that cannot move."""
    note = cache_folder("resolved") / key_of(astuple(remote), keys.cosign, build.allows_stale_index)
    is_pinned = bool(_EXACT.fullmatch(remote.version) and remote.kind == "helm") or "@sha256:" in remote.url
    if build.offline or is_pinned:
        with suppress(OSError, ValueError):
            name, digest = note.read_text().split()
            if tree := PackedTree.load(name):
                return tree, digest
    if build.offline:
        raise FetchError(f"{remote.place} has not been fetched before, and --offline fetches nothing.")
    if remote.kind == "s3":
        tree, digest = fetch_prefix(remote.url, remote.region, remote.name, remote.version, login)
    elif remote.kind == "http":
        tree, digest = fetch_file(remote.url, remote.version, login, keys.cosign, build, remote.keeps_name)
        tree.check_links()
    elif remote.kind == "oci":
        tree, digest = _artifact(*split_reference(remote.url), remote, login, keys, build)
    else:
        tree, digest = _chart(remote, login, keys, build)
    note.write_text(f"{tree.pack.name} {digest}")
    return tree, digest


def _chart(remote: Remote, login: Login, keys: Keys, build: BuildContext) -> tuple[PackedTree, str]:
    url, version = remote.url, remote.version
    if alias := re.fullmatch(r"(?:@|alias:)(.+)", url):
        url = next(
            (
                str(helm_repository.get("url"))
                for helm_repository in helm_repositories()
                if helm_repository.get("name") == alias[1]
            ),
            "",
        )
        if not url:
            raise FetchError(f"Helm knows no repository named {alias[1]}. Add it with helm repo add, or give its URL.")
    if url.startswith("oci://"):
        return _artifact(split_reference(f"{url.rstrip('/')}/{remote.name}")[0], version, remote, login, keys, build)
    listed, sha256 = charts.find_archive(url, remote.name, version, login)
    archive = mirrored(listed, build.mirrors) if not listed.startswith(url) else listed
    if build.trusted is not None and archive not in (listed, mirrored(listed, build.trusted_mirrors)):
        login = replace(login, is_withheld=True)
    if archive.startswith("oci://"):
        return _artifact(*split_reference(archive), replace(remote, kind="oci"), replace(login, secret={}), keys, build)
    login = replace(login, home=url).within(archive)
    try:
        return fetch_file(archive, sha256, login, keys.cosign, build)
    except DigestMismatchError as error:
        if not build.allows_stale_index:
            raise
        build.say(f"{error}. Helm does not check the digest in index.yaml, so the chart is used.")
        return fetch_file(archive, "", login, keys.cosign, build)


def _artifact(
    repository: str, version: str, remote: Remote, login: Login, keys: Keys, build: BuildContext
) -> tuple[PackedTree, str]:
    registry = Registry(repository, login, remote.insecure, build.say)
    if remote.kind == "helm" and not _EXACT.fullmatch(version):
        version = charts.choose_version(remote.name, version, [tag.replace("_", "+") for tag in registry.tags()])
    elif remote.kind == "oci" and remote.version and not version.startswith("sha256:"):
        version = charts.choose_version(repository, remote.version, _matching(registry.tags(), remote.tag_filter))
    digest = registry.resolve(version.replace("+", "_"))
    tree = registry.pull(digest)
    if keys.cosign:
        signatures.verify_artifact(registry, digest, keys.cosign)
    return tree, digest


def _matching(tags: list[str], pattern: str) -> list[str]:
    try:
        return [tag.replace("_", "+") for tag in tags if re.search(pattern, tag)]
    except re.error as error:
        raise SourceError(f"semverFilter is not a regular expression: {error}") from None
