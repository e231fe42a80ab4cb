"""`gitops packages`, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gitops.core.wording import listed
from gitops.report.documents import Json
from gitops.report.lists import grouped
from gitops.report.terminal import Line, Span, table
from gitops.status.packages import Listed, Use


def packages_lines(packages: Sequence[Listed]) -> list[Line]:
    cells: list[list[str | Span]] = [["PACKAGE", "NEWEST", "CHANNELS", "INSTALLED", "UPGRADE", "APPS"]]
    for package in packages:
        channels = ", ".join(f"{name} {version}" for name, version in package.offer.channels.items())
        first_columns = [f"{package.catalog}/{package.name}", package.offer.newest or "", channels]
        by_version = grouped(package.uses, partial(_version_columns, package))
        for (installed, upgrade), uses in by_version.items() or [(("", ""), [])]:
            cells.append([*first_columns, installed, (upgrade, "yellow"), listed([use.key for use in uses], 5)])
            first_columns = ["", "", ""]
    return table(cells) if packages else [[("No Catalog offers a package.", "")]]


def packages_document(packages: Sequence[Listed]) -> Json:
    documents = [
        {
            "catalog": package.catalog,
            "name": package.name,
            "versions": list(package.offer.versions),
            "channels": dict(package.offer.channels),
            "newest": package.offer.newest,
            "installed": [_use_document(package, use) for use in package.uses],
        }
        for package in packages
    ]
    return {"packages": documents}


def _version_columns(package: Listed, use: Use) -> tuple[str, str]:
    upgrade = package.upgrade(use) or ""
    if upgrade and use.wanted and upgrade == use.wanted.version:
        upgrade += " at the next apply"
    return use.installed.version if use.installed else "not yet", upgrade


def _use_document(package: Listed, use: Use) -> Json:
    return {
        "app": use.key.app,
        "cluster": use.key.cluster or None,
        "version": use.installed and use.installed.version,
        "digest": use.installed and use.installed.digest,
        "channel": (use.installed and use.installed.channel) or None,
        "wanted": use.wanted and use.wanted.version,
        "upgrade": package.upgrade(use),
    }
