"""Downloads a chart, an artifact, a file or a bucket's files, and verifies its signature."""

from __future__ import annotations

import posixpath
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

from gitops.core.network import helm_archive_url, helm_index_url, without_credentials
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import FetchError, SourceError, VerificationError
from gitops.model import dig, mappings
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import cache_folder
from gitops.sources.remote import signatures, web
from gitops.sources.remote.address import Remote, TrustedKeys, mirror_url, split_reference
from gitops.sources.remote.login import Login, helm_repositories
from gitops.sources.remote.packs import PackedTree, Packer, build_pack, find_pack, is_archive
from gitops.sources.remote.registry import Registry
from gitops.sources.remote.s3 import fetch_prefix
from gitops.sources.remote.versions import is_exact, newest
from gitops.sources.scan import SUFFIXES

_Resolved = tuple[PackedTree, str]  # The files and their digest.


class DigestMismatchError(VerificationError):
    pass


def download(remote: Remote, login: Login, keys: TrustedKeys, build: BuildContext) -> _Resolved:
    if remote.kind == "s3":
        tree, digest = fetch_prefix(remote.url, remote.region, remote.name, remote.version, login)
    elif remote.kind == "http":
        tree, digest = _fetch_file(remote.url, remote.version, login, keys.cosign, build, remote.keeps_name)
        tree.check_links()
    elif remote.kind == "oci":
        tree, digest = _fetch_artifact(*split_reference(remote.url), remote, login, keys, build)
    else:
        tree, digest = _fetch_chart(remote, login, keys, build)
    return tree, digest


def _fetch_chart(remote: Remote, login: Login, keys: TrustedKeys, build: BuildContext) -> _Resolved:
    url, version = remote.url, remote.version
    if alias := re.fullmatch(r"(?:@|alias:)(.+)", url):
        urls = (str(known.get("url")) for known in helm_repositories() if known.get("name") == alias[1])
        url = next(urls, "")
        if not url:
            raise FetchError(f"Helm has no repository named {alias[1]}. Add it with helm repo add, or give its URL.")
    if url.startswith("oci://"):
        repository, _ = split_reference(f"{url.rstrip('/')}/{remote.name}")
        return _fetch_artifact(repository, version, remote, login, keys, build)
    listed, sha256 = _find_archive(url, remote.name, version, login)
    archive = mirror_url(listed, build.mirrors) if not listed.startswith(url.partition("?")[0]) else listed
    if build.trusted is not None and archive not in (listed, mirror_url(listed, build.trusted_mirrors)):
        login = replace(login, is_withheld=True)
    if archive.startswith("oci://"):
        remote, login = replace(remote, kind="oci"), replace(login, secret={})
        return _fetch_artifact(*split_reference(archive), remote, login, keys, build)
    login = replace(login, home=url, repository=url).within(archive)
    try:
        return _fetch_file(archive, sha256, login, keys.cosign, build)
    except DigestMismatchError as error:
        if not build.allows_stale_index:
            raise
        build.log(f"{error}. Helm does not check the digest in index.yaml, so the chart is used.")
        return _fetch_file(archive, "", login, keys.cosign, build)


def _fetch_artifact(
    repository: str, version: str, remote: Remote, login: Login, keys: TrustedKeys, build: BuildContext
) -> _Resolved:
    registry = Registry(repository, login, remote.insecure, build.log, remote.kind == "helm")
    if remote.kind == "helm" and not is_exact(version):
        version = _choose_version(remote.name, version, [tag.replace("_", "+") for tag in registry.tags()])
    elif remote.kind == "oci" and remote.version and not version.startswith("sha256:"):
        version = _choose_version(repository, remote.version, _filter_tags(registry.tags(), remote.tag_filter))
    digest = registry.resolve(version.replace("+", "_"))
    tree = registry.pull(digest)
    if keys.cosign or keys.identities:
        signatures.verify_artifact(registry, digest, keys)
    return tree, digest


def _filter_tags(tags: list[str], pattern: str) -> list[str]:
    try:
        return [tag.replace("_", "+") for tag in tags if re.search(pattern, tag)]
    except re.error as error:
        raise SourceError(f"semverFilter is not a regular expression: {error}") from None


def _fetch_file(
    url: str, sha256: str, login: Login, key: bytes, build: BuildContext, keeps_name: bool = False
) -> _Resolved:
    """Downloads a file or an archive. With a cosign `key`, it is cached only after that key has verified it."""
    wanted = sha256 and f"sha256:{sha256.lower().removeprefix('sha256:')}"
    name = unquote(posixpath.basename(urlsplit(url).path)).replace("/", "-").lstrip(".") or "manifests"
    name += "" if keeps_name or name.lower().endswith(SUFFIXES) else ".yaml"
    if wanted and (tree := find_pack([wanted, name, key])):
        return tree, wanted
    with tempfile.NamedTemporaryFile(dir=cache_folder("packs")) as stream:
        digest = web.download(url, login, stream, build.log).digest
        stream.flush()
        if wanted and digest != wanted:
            raise DigestMismatchError(f"{without_credentials(url)} has the digest {digest}, expected {wanted}")
        if key:
            signatures.verify_file(Path(stream.name), url, login, key)

        def fill(packer: Packer) -> None:
            packer.unpack(stream) if is_archive(stream) else packer.add(name, stream)

        return build_pack([digest, name, key], fill), digest


def _choose_version(chart: str, wanted: str, available: Sequence[str]) -> str:
    exact = (candidate for candidate in available if candidate.removeprefix("v") == wanted.removeprefix("v"))
    if (version := next(exact, None) or newest(wanted, available)) is None:
        raise SourceError(f"{chart} has no version {wanted}. The newest is {newest('', available) or 'none'}")
    return version


def _find_archive(repository: str, chart: str, wanted: str, login: Login) -> tuple[str, str]:
    """Looks a chart up in the index of a Helm repository. Returns the URL and SHA-256 of its archive."""
    url = helm_index_url(repository)
    entries = _index_entries(web.read(url, login)[0], chart, url)
    if chart not in entries:
        raise SourceError(f"{without_credentials(repository)} has no chart {chart}.{suggestion(chart, entries)}")
    downloadable = [row for row in mappings(entries[chart]) if isinstance(row.get("urls"), list) and row["urls"]]
    rows = {str(row.get("version")): row for row in downloadable}
    by_digest = {f"sha256:{str(row.get('digest')).lower().removeprefix('sha256:')}": row for row in downloadable}
    row = by_digest.get(wanted) or rows[_choose_version(chart, wanted, list(rows))]
    return helm_archive_url(url, str(row["urls"][0])), str(row.get("digest") or "")


def _index_entries(data: bytes, chart: str, url: str) -> dict[str, Any]:
    """An index can be tens of megabytes. If it has Helm's usual layout, only this chart's section is parsed."""
    section = re.search(rb"^  %b:\n(  [- ].*\n|\n)+" % re.escape(chart.encode()), data, re.MULTILINE)
    for text in (*([b"entries:\n" + section[0]] if section else []), data):
        try:
            # Every scalar is read as text, so that version 1.10 does not become 1.1.
            entries = dig(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), "entries")
        except (yaml.YAMLError, RecursionError):
            continue
        if isinstance(entries, dict):
            return entries
    raise FetchError(f"{without_credentials(url)} is not the index of a Helm repository")
