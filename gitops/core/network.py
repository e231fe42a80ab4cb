"""URL and connection helpers that the cluster client and the source fetchers share."""

from __future__ import annotations

import ipaddress
import re
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

GIT_URL = re.compile(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_same_origin(url: str, other: str) -> bool:
    """Whether two HTTP URLs have the same scheme, host and port, and so may share credentials."""
    with suppress(ValueError):
        first, second = (
            (parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
            for parts in map(urlsplit, (url, other))
        )
        return first == second
    return False


def cause_of(error: Exception) -> str:
    """urllib3's error message, without the reprs of its connection objects."""
    return re.sub(r"<[^>]*>[:,]? ?|\w+Connection(Pool)?\(.*?\): ", "", str(error))


def without_credentials(url: str) -> str:
    """Drops the user info and the query, since either can hold credentials."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def helm_index_url(repository: str) -> str:
    """A repository's URL may have a query, such as a signed token."""
    folder, mark, query = repository.partition("?")
    return f"{folder.rstrip('/')}/index.yaml{mark}{query}"


def helm_archive_url(index: str, listed: str) -> str:
    """As in Helm, an archive that is listed by a relative URL gets the query of the index."""
    if urlsplit(listed).scheme:
        return listed
    return urlsplit(urljoin(index, listed))._replace(query=urlsplit(index).query).geturl()
