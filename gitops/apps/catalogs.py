"""Opens a Catalog, and finds the files of a package in it."""

from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Mapping

from msgspec import Struct

from gitops.apps.offers import Offer, read_listing, unknown
from gitops.apps.places import Place, login_for, open_own, open_place
from gitops.apps.source_spec import AppSource, WantedPackage
from gitops.apps.spec import Catalog
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.errors import SourceError, VerificationError
from gitops.model import Manifest, encode
from gitops.reconcile.inventory import Package
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.remote.address import Remote
from gitops.sources.remote.git_trees import is_local
from gitops.sources.remote.login import Login
from gitops.sources.tree import Entry, blob_digest, files_below, follow

_FILES = ("catalog.yaml", "catalog.yml", "index.yaml")


class OpenCatalog(Struct, frozen=True):
    catalog: Catalog
    place: Place
    login: Login
    offers: Mapping[str, Offer]

    def open_package(
        self, wanted: WantedPackage, channel: str, login: Login, build: BuildContext
    ) -> tuple[Place, Package, Login]:
        """`login` is the App's own, which wins over the Catalog's."""
        if wanted.name not in self.offers:
            raise unknown(f"the Catalog {self.catalog.name}", "package", wanted.name, self.offers)
        offer = self.offers[wanted.name]
        version, channel = offer.choose(wanted.name, wanted.version, wanted.channel or channel)
        source = offer.versions[version]
        if remote := source.remote:
            self._check(source, remote, f"{wanted.name} {version}")
            is_trusted = (own := self.catalog.source.remote) and own.place in (build.trusted or ())
            # What a trusted catalog names is not a pull request's doing.
            build = replace(build, trusted=None) if is_trusted and not login.secret else build
            if not login.secret:
                login = replace(
                    self.login.within(remote.url) if own else Login(), authority=login.authority or self.login.authority
                )
            login = replace(login, home=remote.url)
        place = _unpacked(open_place(source, self.place, login, self._file, build))
        digest = place.digest if remote else f"files:{_digest_of(place)}"
        return place, Package(self.catalog.name, wanted.name, version, channel, digest), login

    def published(self, namespace: str) -> Manifest:
        """It names no source, as a URL may hold credentials."""
        packages = {
            name: {"channels": dict(offer.channels), "versions": list(offer.versions)}
            for name, offer in self.offers.items()
        }
        lines = "".join(
            f"\n  {encode(name).decode()}: {encode(versions).decode()}" for name, versions in sorted(packages.items())
        )
        meta = {"name": f"gitops-catalog-{self.catalog.name}", "namespace": namespace}
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": meta,
            "data": {"catalog.yaml": f"packages:{lines or ' {}'}\n"},
        }

    def _check(self, source: AppSource, remote: Remote, name: str) -> None:
        own = self.catalog.source.remote
        if remote.kind == "git" and is_local(remote.url) and own and not (own.kind == "git" and is_local(own.url)):
            raise SourceError(f"a remote Catalog names a repository on this machine for {name}, which is not read")
        if self.catalog.source.verify and not source.verify and not _is_pinned(remote):
            raise VerificationError(
                f"the Catalog {self.catalog.name} does not pin {name} by a digest or a commit, "
                "so its signature does not cover it"
            )

    def _file(self, name: str) -> bytes:
        path, entry = follow(self.place.tree, posixpath.join(self.place.start, name))
        if entry is not Entry.FILE:
            raise SourceError(f"the Catalog {self.catalog.name} has no file {name}")
        return self.place.tree.read(path)


def open_catalog(catalog: Catalog, namespace: str, lookup: Lookup, build: BuildContext) -> OpenCatalog:
    remote, build = catalog.source.remote, replace(build, interval=catalog.interval)
    login = login_for(catalog.source, catalog.source.secret, namespace, lookup, build)
    place = open_own(catalog.source, login, lookup, build)
    real, entry = follow(place.tree, place.start)
    entries = place.tree.entries(real) if entry is Entry.FOLDER else {}
    is_alone = bool(remote and remote.kind == "http" and list(entries.values()) == [Entry.FILE])
    if (name := next(iter(entries)) if is_alone else next((file for file in _FILES if file in entries), None)) is None:
        raise SourceError("its source must be a folder that holds catalog.yaml or index.yaml")
    path = follow(place.tree, posixpath.join(real, name))[0]
    build.note(place.tree, [path])
    shown = posixpath.join(catalog.source.path, name)
    url = remote.url if remote and is_alone else ""
    digest = place.tree.digest(path) or blob_digest(place.tree.read(path))
    offers = build.memo.get(("listing", shown, url, digest), lambda: read_listing(shown, place.tree.read(path), url))
    return OpenCatalog(catalog, place, login, offers)


def _is_pinned(remote: Remote) -> bool:
    if remote.kind == "git":
        return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", remote.version))
    return bool(remote.version) if remote.kind == "http" else remote.kind == "oci" and "@sha256:" in remote.url


def _unpacked(place: Place) -> Place:
    """A Helm repository that is kept in Git or in a bucket has its charts beside the index."""
    path, entry = follow(place.tree, place.start)
    if entry is not Entry.FILE or not path.endswith((".tgz", ".tar.gz")):
        return place
    digest = blob_digest(data := place.tree.read(path))
    from gitops.sources.remote.packs import packed

    return Place(packed(digest, lambda packer: packer.unpack(io.BytesIO(data))), "", "", digest)


def _digest_of(place: Place) -> str:
    tree, (top, entry) = place.tree, follow(place.tree, place.start)
    files = files_below(tree, top) if entry is Entry.FOLDER else [("", top)]
    return key_of(sorted((name, blob_digest(tree.read(path))) for name, path in files))
