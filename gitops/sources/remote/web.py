"""Makes every HTTP download, so that the rules for credentials, redirects, retries and size are in one place."""

from __future__ import annotations

import hashlib
import io
import random
import ssl
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from gitops.core.network import cause_of, is_same_origin, without_credentials
from gitops.core.proxies import ProxySettingError, proxy_pool
from gitops.errors import FetchError, SourceError
from gitops.sources import limits
from gitops.sources.remote.login import Login, Tls
from gitops.sources.temp_files import temp_folder
from gitops.version import __version__

_ATTEMPTS, _REDIRECTS = 4, 10
_TIMEOUT = urllib3.Timeout(connect=10, read=30)
_MAX_SECONDS, _PROGRESS_EVERY = 900, 3.0
_MAX_DOCUMENT_BYTES = 256 * 2**20
_DEFAULT_TLS = Tls()


class StatusError(FetchError):
    def __init__(self, url: str, status: int, challenge: str, last_url: str) -> None:
        hint = " The credentials are missing or wrong." if status in (401, 403) else ""
        super().__init__(f"{without_credentials(url)} answered with status {status}.{hint}")
        self.status, self.challenge, self.last_url = status, challenge, last_url


class HandshakeError(FetchError):
    """TLS failed for a reason other than the certificate, as it does when the server speaks plain HTTP."""


class Download(NamedTuple):
    digest: str
    headers: Mapping[str, str]
    last_url: str  # After any redirects.


def pool_for(url: str, tls: Tls = _DEFAULT_TLS) -> urllib3.PoolManager:
    parts, settings = urlsplit(url), dict[str, Any]()
    if parts.scheme == "https":
        settings["ssl_context"] = _tls_context(without_credentials(url), tls)
        if tls.skips_verification:
            settings["cert_reqs"] = "CERT_NONE"
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    proxy = None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)
    return proxy_pool(proxy, **settings) if proxy else urllib3.PoolManager(**settings)


def _tls_context(place: str, tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.check_hostname = not tls.skips_verification
    try:
        if tls.authority:
            context.load_verify_locations(cadata=tls.authority.decode())
    except (ssl.SSLError, ValueError):
        raise SourceError(f"the CA for {place} is not a certificate in PEM") from None
    try:
        if tls.client:
            with temp_folder({"client.pem": tls.client}, is_secret=True) as folder:
                context.load_cert_chain(folder / "client.pem", password="")
    except SourceError:  # temp_folder reports an OSError as this, and ssl.SSLError is one.
        raise SourceError(f"the client certificate for {place} is not a certificate and its key in PEM") from None
    return context


def read(
    url: str, login: Login, headers: Mapping[str, str] | None = None, form: Mapping[str, str] | None = None
) -> tuple[bytes, Download]:
    buffer = io.BytesIO()
    result = download(url, login, buffer, lambda _: None, headers, _MAX_DOCUMENT_BYTES, form)
    return buffer.getvalue(), result


def download(
    url: str,
    login: Login,
    into: IO[bytes],
    log: Callable[[str], None],
    headers: Mapping[str, str] | None = None,
    max_bytes: int = limits.MAX_ARCHIVE_BYTES,
    form: Mapping[str, str] | None = None,
) -> Download:
    """Retries transient failures. Without `headers`, it sends the login for the URL. A `form` is posted."""
    headers = headers or {"Authorization": login.for_url(url)}
    attempt = 0
    while True:
        attempt += 1
        into.seek(0)
        into.truncate()
        try:
            with _open(url, login, headers, form) as (response, last_url):
                digest = _copy(response, into, without_credentials(url), log, max_bytes)
                return Download(digest, response.headers, last_url)
        except ProxySettingError as error:
            raise FetchError(f"{without_credentials(url)} cannot be fetched. {error}") from None
        except StatusError as error:
            if attempt == _ATTEMPTS or (error.status < 500 and error.status != 429):
                raise
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            if attempt == _ATTEMPTS or isinstance(error, urllib3.exceptions.SSLError | ValueError):
                cause = "it is not a valid URL" if isinstance(error, ValueError) else cause_of(error)
                hint = " To trust a private CA, name it in caFile." if "CERTIFICATE" in cause else ""
                error_type = HandshakeError if "SSL" in cause and not hint else FetchError
                raise error_type(f"{without_credentials(url)} cannot be fetched: {cause}.{hint}") from None
        time.sleep(0.1 * 2**attempt * random.uniform(0.5, 1))


@contextmanager
def _open(
    first: str, login: Login, headers: Mapping[str, str], form: Mapping[str, str] | None
) -> Iterator[tuple[urllib3.BaseHTTPResponse, str]]:
    """Follows redirects, and yields the last URL too. Credentials go only to the origin of the first URL."""
    url, method, body = first, "POST" if form else "GET", urlencode(form) if form else None
    headers = {**headers, "Content-Type": "application/x-www-form-urlencoded" if form else ""}
    tls = login.tls_for(first)
    for _ in range(_REDIRECTS):
        if urlsplit(url).scheme not in ("http", "https"):
            raise SourceError(f"{without_credentials(url)} is not an HTTP URL")
        sent = {key: text for key, text in headers.items() if text} | {"User-Agent": f"gitops/{__version__}"}
        if not is_same_origin(url, first):
            if form:
                raise FetchError(f"{without_credentials(first)} redirects to another host, which is sent no login")
            sent.pop("Authorization", None)
            tls = tls._replace(client=b"")
        with pool_for(url, tls) as pool:
            response = pool.request(
                method, url, body, headers=sent, redirect=False, retries=False, timeout=_TIMEOUT, preload_content=False
            )
            if location := response.get_redirect_location():
                url = urljoin(url, location)
                continue
            if response.status >= 300:
                raise StatusError(first, response.status, response.headers.get("WWW-Authenticate", ""), url)
            yield response, url
            return
    raise FetchError(f"{without_credentials(first)} redirects in a loop")


def _copy(response: urllib3.BaseHTTPResponse, into: IO[bytes], name: str, log: Callable[[str], None], most: int) -> str:
    digest, size = hashlib.sha256(), 0
    started = reported = time.monotonic()
    for chunk in response.stream(2**16, decode_content=False):
        digest.update(chunk)
        into.write(chunk)
        if (size := size + len(chunk)) > most:
            raise SourceError(f"{name} is larger than the limit of {most // 2**20} MiB")
        if (now := time.monotonic()) - started > _MAX_SECONDS:
            raise FetchError(f"{name} did not arrive within {_MAX_SECONDS} s")
        if now - reported > _PROGRESS_EVERY:
            reported = now
            log(f"Fetching {name}: {size / 2**20:.0f} MiB so far")
    return f"sha256:{digest.hexdigest()}"
