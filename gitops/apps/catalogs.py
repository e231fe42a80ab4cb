"""Reads a Catalog's `catalog.yaml` or Helm `index.yaml`, and opens its packages. See docs/fleets.md."""

# ruff: noqa: RUF012 (msgspec copies mutable defaults)
from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import yaml
from msgspec import Struct

from gitops.apps.schema import Checked, Spec, Text, convert, line_of, or_else, relative_path
from gitops.apps.source_spec import AppSource, PackageRef, read_source
from gitops.apps.source_trees import SourceTree, login_for, open_own_source, open_source_at
from gitops.apps.spec import Catalog
from gitops.apps.values import Lookup
from gitops.core.fieldpath import Steps
from gitops.core.network import helm_archive_url
from gitops.core.structs import replace
from gitops.core.wording import listed, suggestion
from gitops.errors import SourceError, VerificationError
from gitops.model import Manifest, dig, encode, mappings
from gitops.reconcile.inventory import Package
from gitops.sources import settings
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.parse import parse
from gitops.sources.remote.address import Remote
from gitops.sources.remote.git import is_local
from gitops.sources.remote.login import Login
from gitops.sources.remote.versions import newest
from gitops.sources.settings import FieldError
from gitops.sources.tree import Entry, blob_digest, files_below, follow

DEFAULT_CHANNEL = "stable"
_INDEX_FILES = ("catalog.yaml", "catalog.yml", "index.yaml")
_MAX_LISTED = 30


class Offer(Spec, frozen=True):
    """The versions and channels of one package."""

    versions: dict[str, Checked[AppSource, _read_version]]
    channels: Checked[dict[str, str], or_else(dict[str, Text], {})] = {}
    description: Any = None

    def __post_init__(self) -> None:
        for channel, version in self.channels.items():
            if version not in self.versions:
                message = f"the channel {channel} is at {version}, which is not under versions"
                raise FieldError(("channels", channel), message)

    @property
    def newest(self) -> str | None:
        return newest("", self.versions)

    def choose(self, name: str, version: str, channel: str) -> tuple[str, str]:
        """Returns the version, and the channel if one selected it."""
        if version:
            exact = (offered for offered in self.versions if offered.removeprefix("v") == version.removeprefix("v"))
            if (found := next(exact, None) or newest(version, self.versions)) is None:
                raise not_found(f"the package {name}", "version", version, self.versions)
            return found, ""
        if not channel and DEFAULT_CHANNEL not in self.channels and (found := self.newest):
            return found, ""
        if (channel := channel or DEFAULT_CHANNEL) not in self.channels:
            raise not_found(f"the package {name}", "channel", channel, self.channels)
        return self.channels[channel], channel


class OpenCatalog(Struct, frozen=True):
    spec: Catalog
    files: SourceTree
    login: Login
    offers: Mapping[str, Offer]

    def open_package(
        self, ref: PackageRef, channel: str, login: Login, build: BuildContext
    ) -> tuple[SourceTree, Package, Login]:
        """`channel` and `login` are the App's. Its login wins over the Catalog's."""
        if ref.name not in self.offers:
            raise not_found(f"the Catalog {self.spec.name}", "package", ref.name, self.offers)
        version, channel = self.offers[ref.name].choose(ref.name, ref.version, ref.channel or channel)
        source, catalog_remote = self.offers[ref.name].versions[version], self.spec.source.remote
        if remote := source.remote:
            self._check(source, remote, f"{ref.name} {version}")
            if not login.secret:
                inherited = self.login.within(remote.url) if catalog_remote else Login()
                login = replace(inherited, authority=login.authority or self.login.authority)
                if catalog_remote and catalog_remote.place in (build.trusted or ()):
                    # A pull request cannot change what a trusted catalog names.
                    build = replace(build, trusted=None)
            index = catalog_remote.url if catalog_remote and catalog_remote.kind == "http" else ""
            login = replace(login, home=remote.url, repository=index)
        files = _unpacked(open_source_at(source, self.files, login, self._read_file, build))
        digest = files.digest if remote else f"files:{_digest_of(files)}"
        return files, Package(self.spec.name, ref.name, version, channel, digest), login

    def config_map(self, namespace: str) -> Manifest:
        """What `publishTo` puts on a cluster. It leaves out the sources, because a URL may hold credentials."""
        lines = ""
        for name, offer in sorted(self.offers.items()):
            summary = {"channels": offer.channels, "versions": list(offer.versions)}
            lines += f"\n  {encode(name).decode()}: {encode(summary).decode()}"
        metadata = {"name": f"gitops-catalog-{self.spec.name}", "namespace": namespace}
        data = {"catalog.yaml": f"packages:{lines or ' {}'}\n"}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}

    def _check(self, source: AppSource, remote: Remote, name: str) -> None:
        catalog = self.spec.source
        if _is_local_git(remote) and catalog.remote and not _is_local_git(catalog.remote):
            raise SourceError(f"a remote Catalog names a repository on this machine for {name}, which is not read")
        if catalog.verify and not source.verify and not _is_pinned(remote):
            unpinned = f"the Catalog {self.spec.name} does not pin {name} by a digest or a commit"
            raise VerificationError(f"{unpinned}, so its signature does not cover it")

    def _read_file(self, name: str) -> bytes:
        path, entry = follow(self.files.tree, posixpath.join(self.files.start, name))
        if entry is not Entry.FILE:
            raise SourceError(f"the Catalog {self.spec.name} has no file {name}")
        return self.files.tree.read(path)


def open_catalog(catalog: Catalog, namespace: str, lookup: Lookup, build: BuildContext) -> OpenCatalog:
    remote, build = catalog.source.remote, replace(build, interval=catalog.interval)
    login = login_for(catalog.source, namespace, lookup, build)
    files = open_own_source(catalog.source, login, lookup, build)
    tree, (folder, entry) = files.tree, follow(files.tree, files.start)
    entries = tree.entries(folder) if entry is Entry.FOLDER else {}
    # A single downloaded file is the index, whatever its name.
    url = remote.url if remote and remote.kind == "http" and list(entries.values()) == [Entry.FILE] else ""
    if not (names := list(entries) if url else [name for name in _INDEX_FILES if name in entries]):
        raise SourceError("its source must be a folder that holds catalog.yaml or index.yaml")
    path, shown = follow(tree, posixpath.join(folder, names[0]))[0], posixpath.join(catalog.source.path, names[0])
    build.record_reads(tree, [path])
    digest = tree.digest(path) or blob_digest(tree.read(path))
    offers = build.memo.get(("listing", shown, url, digest), lambda: _read_index(shown, tree.read(path), url))
    return OpenCatalog(catalog, files, login, offers)


def not_found(subject: str, what: str, name: str, known: Mapping[str, object]) -> SourceError:
    hint = "" if what == "version" else suggestion(name, known)
    choices = listed(list(known), _MAX_LISTED) or "none"
    return SourceError(f"{subject} has no {what} {name}.{hint} Its {what}s: {choices}")


def _read_index(name: str, data: bytes, url: str) -> Any:
    """Returns the Offers by package name. Relative chart URLs are resolved against `url`, if there is one."""
    try:
        # Every scalar is read as a string, so that version 1.10 does not become 1.1.
        index = yaml.load(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        errors = parse(data)[1]
        message = f"{name}:{errors[0].line}: {errors[0]}" if errors else f"{name} must be one YAML document"
        raise SourceError(message) from None
    if isinstance(entries := dig(index, "entries"), dict):
        return {chart: _chart_offer(rows, url) for chart, rows in entries.items()}
    try:
        packages = settings.mapping(index, ("the file",), ("packages",)).get("packages")
        return convert(dict[str, Offer], packages, ("packages",))
    except FieldError as error:
        lines = next((parsed.lines for parsed in parse(data, every_line=True)[0]), {})
        raise SourceError(f"{name}:{line_of(error, lines, 1)}: {error}") from None


def _read_version(value: Any, steps: Steps) -> AppSource:
    given, steps = settings.mapping(value, steps, ("source", "description")).get("source"), (*steps, "source")
    for remote in settings.mapping(given, steps).values():
        if dig(remote, "insecure") in ("true", "false"):
            remote["insecure"] = remote["insecure"] == "true"
    source = read_source(given, steps)
    # The author of a catalog must not be able to have the user's Secrets sent anywhere.
    if source.package or source.secret or source.ca_file:
        hint = "Give those to the Catalog or the App"
        raise FieldError(steps, f"a package's source takes no package, secretRef or caFile. {hint}")
    if source.folder is not None and source.path.split("/")[0] == "..":
        raise FieldError(steps, "a package's path must be inside the catalog's folder")
    return source


def _chart_offer(rows: Any, url: str) -> Offer:
    versions = {}
    for row in mappings(rows):
        if isinstance(urls := row.get("urls"), list) and urls:
            with suppress(FieldError, ValueError):  # One bad row must not hide the other charts of a public repository.
                archive = helm_archive_url(url, str(urls[0]))
                versions[str(row.get("version"))] = _archive(archive, str(row.get("digest") or ""))
    latest = newest("", versions)
    return Offer(versions, {DEFAULT_CHANNEL: latest} if latest else {})


def _archive(url: str, digest: str) -> AppSource:
    if url.startswith("oci://"):
        return AppSource(remote=Remote("oci", url))
    return AppSource(remote=Remote("http", url, digest)) if "://" in url else AppSource(relative_path(unquote(url), ()))


def _is_local_git(remote: Remote) -> bool:
    return remote.kind == "git" and is_local(remote.url)


def _is_pinned(remote: Remote) -> bool:
    if remote.kind == "git":
        return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", remote.version))
    return bool(remote.version) if remote.kind == "http" else remote.kind == "oci" and "@sha256:" in remote.url


def _unpacked(files: SourceTree) -> SourceTree:
    """A Helm repository in Git or in a bucket has its chart archives beside the index."""
    path, entry = follow(files.tree, files.start)
    if entry is not Entry.FILE or not path.endswith((".tgz", ".tar.gz")):
        return files
    from gitops.sources.remote.packs import build_pack

    digest = blob_digest(data := files.tree.read(path))
    return SourceTree(build_pack(digest, lambda packer: packer.unpack(io.BytesIO(data))), "", "", digest)


def _digest_of(files: SourceTree) -> str:
    top, entry = follow(files.tree, files.start)
    paths = files_below(files.tree, top) if entry is Entry.FOLDER else [("", top)]
    return key_of(sorted((name, blob_digest(files.tree.read(path))) for name, path in paths))
