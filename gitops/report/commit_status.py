"""Sets the status of each commit at GitHub or GitLab. A background thread posts, so a slow forge delays nothing."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from gitops.core import threads
from gitops.errors import GitopsError, SourceError, UsageError
from gitops.events import Event, Happened, Listener
from gitops.report.terminal import printable
from gitops.sources.source import Source
from gitops.version import __version__

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

_TIMEOUT, _SHUTDOWN_TIMEOUT = 10.0, 1.0
_LONGEST_RETRY, _RATE_LIMIT_PAUSE, _LONGEST_PAUSE = 60.0, 60.0, 3600.0
_MAX_QUEUED = 1000
_REMOTE = re.compile(r"(?:[a-z+]+://)?(?:[^/]*@)?(?P<host>[^/:]+)(?::\d+(?=/))?[:/]+(?P<path>.+?)(?:\.git)?/*")
_GITHUB_HOSTS = ("github.com", "www.github.com", "ssh.github.com")
_GITLAB_HOSTS = ("gitlab.com", "www.gitlab.com", "altssh.gitlab.com")


class Status(NamedTuple):
    state: str  # pending, success, failure or superseded.
    description: str


class Forge(NamedTuple):
    is_github: bool
    url: str  # A commit's ID is appended to it.
    token: str

    def post(self, commit: str, context: str, status: Status) -> BaseHTTPResponse:
        from gitops.sources.remote.web import pool_for

        headers = {"Authorization": f"Bearer {self.token}", "User-Agent": f"gitops/{__version__}"}
        # GitHub rejects characters outside Unicode's basic plane.
        text = "".join(char for char in printable(" ".join(status.description.split())) if ord(char) <= 0xFFFF)
        if self.is_github:
            headers |= {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
            state = "error" if status.state == "superseded" else status.state
            body = {"state": state, "context": context, "description": _cut(text, 140)}
        else:
            headers["PRIVATE-TOKEN"] = self.token
            state = {"failure": "failed", "superseded": "canceled"}.get(status.state, status.state)
            body = {"state": state, "name": context, "description": _cut(text, 255)}
        with pool_for(self.url) as pool:
            url = self.url + commit
            return pool.request(
                "POST", url, json=body, headers=headers, retries=False, redirect=False, timeout=_TIMEOUT
            )


def find_forge(remote: str, environment: Mapping[str, str]) -> Forge:
    """A token goes only to its own forge, or to the API URL that the user set. The remote's host is never trusted."""
    found = _REMOTE.fullmatch(remote) if not remote.startswith(("/", ".", "file:")) else None
    host, path = (found["host"].lower(), found["path"]) if found else ("", "")
    gitlab, github_api, gitlab_api = (
        environment.get(name, "").strip() for name in ("GITLAB_TOKEN", "GITHUB_API_URL", "CI_API_V4_URL")
    )
    if github_api or gitlab_api:
        is_github = bool(github_api)
    elif host in _GITHUB_HOSTS or host in _GITLAB_HOSTS:
        is_github = host in _GITHUB_HOSTS
    elif not host:
        is_github = not gitlab
    else:
        advice = "Set GITHUB_API_URL or CI_API_V4_URL to the API of your forge"
        raise UsageError(f"{host} is neither github.com nor gitlab.com, so it is sent no token. {advice}")
    variable = "GITHUB_TOKEN" if is_github else "GITLAB_TOKEN"
    if not (token := token_in(environment, variable)):
        raise UsageError(f"set {variable} to a token that may set commit statuses")
    if is_github:
        repository = environment.get("GITHUB_REPOSITORY", path)
        url = f"{(github_api or 'https://api.github.com').rstrip('/')}/repos/{quote(repository)}/statuses/"
    else:
        repository = environment.get("CI_PROJECT_ID", path)
        url = (
            f"{(gitlab_api or 'https://gitlab.com/api/v4').rstrip('/')}/projects/{quote(repository, safe='')}/statuses/"
        )
    if not repository:
        raise UsageError(f"the source has no remote. Set {'GITHUB_REPOSITORY' if is_github else 'CI_PROJECT_ID'}")
    return Forge(is_github, url, token)


def token_in(environment: Mapping[str, str], variable: str) -> str:
    token = environment.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{variable} holds a line break, or another character that no token has")
    return token


def remote_of(source: Source) -> str:
    with suppress(SourceError):
        return source.url or source.repository.output("remote", "get-url", "origin")
    return ""


class CommitStatuses:
    """Only the latest status of each commit and cluster is kept, so an outage leaves no backlog."""

    def __init__(self, project: str, forge: Callable[[], Forge], listener: Listener) -> None:
        self._project, self._forge, self._listener = project, forge, listener
        self._queued: dict[tuple[str, str], Status] = {}  # By commit and context.
        self._pending: dict[str, str] = {}  # By context, the commit that was last reported as pending.
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Happened) or event.name != "commit":
            return
        commit, state = event.details["commit"], event.details["state"]
        context = "/".join(filter(None, ("gitops", self._project, event.details["cluster"])))
        with self._changed:
            if (older := self._pending.pop(context, commit)) != commit:
                self._queued[older, context] = Status("superseded", f"Superseded by {commit[:7]}")
            self._pending |= {context: commit} if state == "pending" else {}
            self._queued[commit, context] = Status(state, event.message)
            if len(self._queued) > _MAX_QUEUED:
                del self._queued[next(iter(self._queued))]
            self._thread = self._thread or threads.start("commit status", self._run)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queued, _SHUTDOWN_TIMEOUT)

    def _run(self) -> None:
        failures, last_error = 0, ""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queued)
                key, status = next(iter(self._queued.items()))
            error, pause = self._post(*key, status, failures)
            if error and error != last_error:
                message = f"A commit status was not set: {error}."
                self._listener(Happened("warning", message, "warning", {"reason": "CommitStatusFailed"}))
            failures, last_error = failures + 1 if pause else 0, error
            with self._changed:
                # A status that is retried goes to the back, so that it does not hold up the others.
                latest = self._queued.pop(key, None)
                if latest and (pause or latest is not status):
                    self._queued[key] = latest
                self._changed.notify_all()
            time.sleep(pause)

    def _post(self, commit: str, context: str, status: Status, failures: int) -> tuple[str, float]:
        """Returns the error, and the seconds until a retry. Zero means no retry."""
        from urllib3.exceptions import HTTPError

        backoff = min(2.0 ** min(failures, 10), _LONGEST_RETRY)
        try:
            reply = self._forge().post(commit, context, status)
        except GitopsError as error:
            return str(error), 0
        except (HTTPError, OSError, ValueError):
            return "the forge does not answer", backoff
        # GitLab refuses to set the state that a commit has already.
        if reply.status < 300 or (reply.status == 400 and b"Cannot transition status" in reply.data):
            return "", 0
        if pause := rate_limit(reply):
            return "the forge limits the rate of requests", min(pause, _LONGEST_PAUSE)
        hint = ". The token needs the right to set commit statuses" if reply.status in (401, 403, 404) else ""
        # GitLab answers 409 while it is still busy with the last update.
        return f"the forge answered with status {reply.status}{hint}", backoff * (
            reply.status >= 500 or reply.status == 409
        )


def rate_limit(reply: BaseHTTPResponse) -> float:
    """The seconds to wait, or zero if the request was refused for another reason."""
    headers = reply.headers
    if reply.status not in (403, 429):
        return 0
    if (after := headers.get("Retry-After", "")).isdecimal():
        return max(1.0, float(after))
    if headers.get("X-RateLimit-Remaining") == "0" and (reset := headers.get("X-RateLimit-Reset", "")).isdecimal():
        return max(1.0, float(reset) - time.time())
    return _RATE_LIMIT_PAUSE if reply.status == 429 or b"rate limit" in reply.data else 0


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
