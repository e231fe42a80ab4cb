"""What the cluster's client and the fetching of sources both need to know of a connection."""

from __future__ import annotations

import ipaddress
import re
from contextlib import suppress
from urllib.parse import urlsplit

GIT_URL = re.compile(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def cause_of(fault: Exception) -> str:
    """urllib3's message, less the objects that it names."""
    return re.sub(r"<[^>]*>[:,]? ?|\w+Connection(Pool)?\(.*?\): ", "", str(fault))


def shown(url: str) -> str:
    """Credentials travel before the host, and in the query."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]
