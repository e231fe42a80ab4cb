"""Follows a Git server's redirect for a fetch that carries a Secret. Git would send the Secret to any new host."""

from __future__ import annotations

from urllib.parse import urlsplit

from gitops.core.network import is_same_origin, without_credentials
from gitops.errors import FetchError
from gitops.sources.remote import web
from gitops.sources.remote.login import Login

_REFS = "/info/refs"


def moved_to(url: str, login: Login) -> str:
    """Returns the repository's new URL, which must be on the same server."""
    # Version 2 of the protocol answers without listing every ref.
    headers = {"Authorization": login.secret_header, "Git-Protocol": "version=2"}
    try:
        last_url = web.read(f"{url.rstrip('/')}{_REFS}?service=git-upload-pack", login, headers)[1].last_url
    except web.StatusError as error:
        last_url = error.last_url
    old, new = without_credentials(url), without_credentials(last_url)
    is_upgrade = urlsplit(old).port is None and is_same_origin(old.replace("http://", "https://", 1), new)
    if not (is_same_origin(old, new) or is_upgrade):
        raise FetchError(
            f"{old} redirects to {new.removesuffix(_REFS)}, and its Secret is not sent to another server. "
            "If the repository has moved, change its URL."
        )
    if not new.endswith(_REFS):
        raise FetchError(f"{old} redirects to {new}, which is not a Git repository. The credentials may be wrong.")
    return new.removesuffix(_REFS)
