"""What a Catalog offers, from a `catalog.yaml` or from a Helm repository's `index.yaml`. See docs/fleets.md."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urljoin

import yaml
from msgspec import Struct

from gitops.apps.source_spec import AppSource, read_source, relative_path
from gitops.core.fieldpath import Steps
from gitops.core.wording import listed, suggestion
from gitops.errors import SourceError
from gitops.model import dig, mappings
from gitops.sources import settings
from gitops.sources.parse import parse
from gitops.sources.remote.address import Remote
from gitops.sources.remote.versions import newest
from gitops.sources.settings import Fault

DEFAULT_CHANNEL = "stable"
_NAMED_AT_MOST = 30


class Offer(Struct, frozen=True):
    versions: Mapping[str, AppSource]
    channels: Mapping[str, str]

    @property
    def newest(self) -> str | None:
        return newest("", self.versions)

    def choose(self, name: str, version: str, channel: str) -> tuple[str, str]:
        """Gives the version, and the channel that led to it."""
        if version:
            exact = (offered for offered in self.versions if offered.removeprefix("v") == version.removeprefix("v"))
            if (found := next(exact, None) or newest(version, self.versions)) is None:
                raise unknown(f"the package {name}", "version", version, self.versions)
            return found, ""
        if not channel and DEFAULT_CHANNEL not in self.channels and (found := self.newest):
            return found, ""
        if (channel := channel or DEFAULT_CHANNEL) not in self.channels:
            raise unknown(f"the package {name}", "channel", channel, self.channels)
        return self.channels[channel], channel


def unknown(subject: str, what: str, name: str, known: Mapping[str, object]) -> SourceError:
    near = "" if what == "version" else suggestion(name, known)
    return SourceError(
        f"{subject} has no {what} {name}.{near} Its {what}s: {listed(list(known), _NAMED_AT_MOST) or 'none'}"
    )


def read_listing(name: str, data: bytes, url: str) -> dict[str, Offer]:
    """`url` is where the file was fetched from, if it came by itself."""
    try:
        # Every scalar is read as text, so that the version 1.10 is not 1.1.
        whole = yaml.load(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        errors = parse(data)[1]
        raise SourceError(
            f"{name}:{errors[0].line}: {errors[0]}" if errors else f"{name} must be one YAML document"
        ) from None
    if isinstance(entries := dig(whole, "entries"), dict):
        return {chart: _charts(rows, url) for chart, rows in entries.items()}
    try:
        packages = settings.mapping(
            settings.mapping(whole, ("the file",), ("packages",)).get("packages"), ("packages",)
        )
        return {package: _offer(value, ("packages", package)) for package, value in packages.items()}
    except Fault as fault:
        lines = next((parsed.lines for parsed in parse(data, every_line=True)[0]), {})
        line = next(filter(None, (lines.get(fault.steps[:length]) for length in range(len(fault.steps), 0, -1))), 1)
        raise SourceError(f"{name}:{line}: {fault}") from None


def _offer(value: Any, steps: Steps) -> Offer:
    given = settings.mapping(value, steps, ("versions", "channels", "description"))
    rows = settings.mapping(given.get("versions"), (*steps, "versions"))
    versions = {version: _version(row, (*steps, "versions", version)) for version, row in rows.items()}
    channels = settings.mapping(given.get("channels") or {}, (*steps, "channels"))
    for channel, version in channels.items():
        if settings.text(version, (*steps, "channels", channel)) not in versions:
            raise Fault(
                (*steps, "channels", channel), f"the channel {channel} is at {version}, which is not under versions"
            )
    return Offer(versions, channels)


def _version(value: Any, steps: Steps) -> AppSource:
    given = settings.mapping(value, steps, ("source", "description")).get("source")
    steps = (*steps, "source")
    for part in settings.mapping(given, steps).values():
        if dig(part, "insecure") in ("true", "false"):
            part["insecure"] = part["insecure"] == "true"
    source = read_source(given, steps)
    # Whoever writes a catalog must not be able to have the user's Secrets sent somewhere.
    if source.package or source.secret or source.ca_file:
        raise Fault(
            steps, "a package's source takes no package, secretRef or caFile. Give those to the Catalog or the App"
        )
    if source.folder is not None and source.path.split("/")[0] == "..":
        raise Fault(steps, "a package's path must be inside the catalog's folder")
    return source


def _charts(rows: Any, url: str) -> Offer:
    versions = {}
    for row in mappings(rows):
        if isinstance(urls := row.get("urls"), list) and urls:
            try:
                versions[str(row.get("version"))] = _archive(urljoin(url, str(urls[0])), str(row.get("digest") or ""))
            except (Fault, ValueError):
                continue  # One odd row must not cost a public repository's other charts.
    latest = newest("", versions)
    return Offer(versions, {DEFAULT_CHANNEL: latest} if latest else {})


def _archive(url: str, digest: str) -> AppSource:
    if url.startswith("oci://"):
        return AppSource(remote=Remote("oci", url))
    return AppSource(remote=Remote("http", url, digest)) if "://" in url else AppSource(relative_path(unquote(url), ()))
