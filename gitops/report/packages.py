"""`gitops packages`, as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence

from gitops.core.wording import listed
from gitops.fleet.packages import Listed, Use
from gitops.report.documents import Json
from gitops.report.table import table
from gitops.report.terminal import Line, Span


def packages_lines(packages: Sequence[Listed]) -> list[Line]:
    rows: list[list[str | Span]] = []
    for package in packages:
        channels = ", ".join(f"{name} {version}" for name, version in package.offer.channels.items())
        alike: dict[tuple[str, str], list[Use]] = {}
        for use in package.uses:
            alike.setdefault(
                (use.installed.version if use.installed else "not yet", _upgrade(package, use)), []
            ).append(use)
        lead = [f"{package.catalog}/{package.name}", package.offer.newest or "", channels]
        for (version, upgrade), uses in alike.items() or [(("", ""), [])]:
            rows.append([*lead, version, (upgrade, "yellow"), listed([use.key for use in uses], 5)])
            lead = ["", "", ""]
    heading = ("PACKAGE", "NEWEST", "CHANNELS", "INSTALLED", "UPGRADE", "APPS")
    return table(heading, rows) if rows else [[("No Catalog offers a package.", "")]]


def packages_document(packages: Sequence[Listed]) -> Json:
    return {
        "packages": [
            {
                "catalog": package.catalog,
                "name": package.name,
                "versions": list(package.offer.versions),
                "channels": dict(package.offer.channels),
                "newest": package.offer.newest,
                "installed": [_use(package, use) for use in package.uses],
            }
            for package in packages
        ]
    }


def _upgrade(package: Listed, use: Use) -> str:
    version = package.upgrade(use)
    return f"{version} at the next apply" if version and use.wanted and version == use.wanted.version else version or ""


def _use(package: Listed, use: Use) -> Json:
    installed = use.installed
    return {
        "app": use.key.app,
        "cluster": use.key.cluster or None,
        "version": installed and installed.version,
        "digest": installed and installed.digest,
        "channel": (installed and installed.channel) or None,
        "wanted": use.wanted and use.wanted.version,
        "upgrade": package.upgrade(use),
    }
