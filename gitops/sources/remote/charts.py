"""Finds a chart's archive in the index of a Helm repository."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urljoin

import yaml

from gitops.core.network import shown
from gitops.core.wording import suggestion
from gitops.errors import FetchError, SourceError
from gitops.model import dig, mappings
from gitops.sources.remote import web
from gitops.sources.remote.login import Login
from gitops.sources.remote.versions import newest


def choose_version(chart: str, wanted: str, offered: Sequence[str]) -> str:
    exact = (candidate for candidate in offered if candidate.removeprefix("v") == wanted.removeprefix("v"))
    if (version := next(exact, None) or newest(wanted, offered)) is None:
        raise SourceError(f"{chart} has no version {wanted}. The newest is {newest('', offered) or 'none'}")
    return version


def find_archive(repository: str, chart: str, wanted: str, login: Login) -> tuple[str, str]:
    """Gives its URL and its SHA-256."""
    url = f"{repository.rstrip('/')}/index.yaml"
    entries = _entries(web.read(url, login, {"Authorization": login.for_url(url)})[0], chart, url)
    if chart not in entries:
        raise SourceError(f"{shown(repository)} has no chart {chart}.{suggestion(chart, entries)}")
    rows = {
        str(row.get("version")): row
        for row in mappings(entries[chart])
        if isinstance(row.get("urls"), list) and row["urls"]
    }
    row = rows[choose_version(chart, wanted, list(rows))]
    return urljoin(url, str(row["urls"][0])), str(row.get("digest") or "")


def _entries(data: bytes, chart: str, url: str) -> dict[str, Any]:
    """An index can be tens of megabytes. Where it is laid out as Helm writes it, only this chart's part is parsed."""
    part = re.search(rb"^  %b:\n(  [- ].*\n|\n)+" % re.escape(chart.encode()), data, re.MULTILINE)
    for text in (*([b"entries:\n" + part[0]] if part else []), data):
        try:
            # Every scalar is read as text, so that the version 1.10 is not 1.1.
            entries = dig(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), "entries")
        except (yaml.YAMLError, RecursionError):
            continue
        if isinstance(entries, dict):
            return entries
    raise FetchError(f"{shown(url)} is not the index of a Helm repository")
