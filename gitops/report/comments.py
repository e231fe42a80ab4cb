"""Keeps one comment up to date on a GitHub pull request or a GitLab merge request."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3
from msgspec import Struct

from gitops.errors import GitopsError, UsageError
from gitops.model import dig, mappings
from gitops.report.commit_status import rate_limit, token_in
from gitops.sources.remote.web import pool_for
from gitops.version import __version__

_MAX_PAGES = 200


class ForgeError(GitopsError):
    reason = "CommentRefused"

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class CommentThread(Struct, frozen=True):
    api: str
    comments_path: str  # To list and create comments.
    edit_path: str  # A comment's ID is appended to it.
    edit_method: str
    author_key: str
    headers: Mapping[str, str]

    def upsert_comment(self, text: str, key: str) -> str:
        """Posts or updates our comment, and says which. Anyone can paste the marker, so the author is checked too."""
        marker = f"<!-- gitops diff {hashlib.sha256(key.encode()).hexdigest()[:12]} -->"
        body, user_id = f"{marker}\n{text}".strip(), self._own_id()
        for comment in self._all_comments():
            author = comment.get(self.author_key)
            is_ours = dig(author, "id") == user_id if user_id else dig(author, "type") == "Bot"
            if is_ours and str(comment.get("body")).startswith(marker):
                if comment["body"].strip() == body:
                    return "The comment is up to date."
                self._call(self.edit_method, f"{self.api}{self.edit_path}/{int(comment['id'])}", {"body": body})
                return "Updated the comment."
        self._call("POST", self.api + self.comments_path, {"body": body})
        return "Posted the comment."

    def _own_id(self) -> Any:
        try:
            return dig(self._call("GET", f"{self.api}/user")[0], "id")
        except ForgeError as error:
            # A workflow's token belongs to a GitHub App, which may not call /user.
            if error.status == 403:
                return None
            raise

    def _all_comments(self) -> Iterator[dict[str, Any]]:
        url = f"{self.api}{self.comments_path}?per_page=100"
        for _ in range(_MAX_PAGES):
            page, headers = self._call("GET", url)
            yield from mappings(page)
            link = re.search(r'<[^>?]*(\?[^>]*)>;\s*rel="next"', headers.get("Link", ""))
            if not link and not headers.get("X-Next-Page"):
                return
            # Only the query is taken from the link, so that the token is never sent to another URL.
            query = link[1] if link else f"?per_page=100&page={quote(headers['X-Next-Page'])}"
            url = f"{self.api}{self.comments_path}{query}"

    def _call(self, method: str, url: str, body: Any = None) -> tuple[Any, Mapping[str, str]]:
        # A POST is not retried, since that could leave two comments.
        retries = urllib3.Retry(3, backoff_factor=0.3, status_forcelist=(429, 502, 503, 504), raise_on_status=False)
        retries = retries.new(allowed_methods=("GET", "PUT", "PATCH"))
        headers = {**self.headers, "User-Agent": f"gitops/{__version__}"}
        try:
            with pool_for(url) as pool:
                reply = pool.request(
                    method, url, json=body, headers=headers, retries=retries, redirect=False, timeout=30
                )
            is_json = reply.status < 300 or "json" in reply.headers.get("Content-Type", "")
            content = json.loads(reply.data) if is_json and reply.data else None
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise ForgeError(f"Cannot reach {self.api}: {type(error).__name__}") from None
        if rate_limit(reply):
            raise ForgeError(f"{self.api} limits the rate of requests. Try again later.")
        if reply.status >= 300:
            hint = " The token needs the right to write comments." if reply.status in (401, 403, 404) else ""
            message = dig(content, "message") or "no message"
            raise ForgeError(f"{self.api} answered {method} with {reply.status}: {message}.{hint}", reply.status)
        return content, reply.headers


def find_thread(environment: Mapping[str, str]) -> CommentThread | None:
    """Finds the pull request from the CI job's environment. None if the job is not for a pull request."""
    if "GITHUB_REPOSITORY" in environment:
        try:
            event = json.loads(Path(environment.get("GITHUB_EVENT_PATH", "")).read_bytes())
        except (OSError, ValueError):
            raise UsageError("GITHUB_EVENT_PATH does not name a readable workflow event file.") from None
        if not isinstance(number := dig(event, "pull_request", "number"), int):
            return None
        issues = f"/repos/{quote(environment['GITHUB_REPOSITORY'])}/issues"
        headers = {
            "Authorization": f"Bearer {_token(environment, 'GITHUB_TOKEN')}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        api = environment.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        return CommentThread(api, f"{issues}/{number}/comments", f"{issues}/comments", "PATCH", "user", headers)
    if "CI_API_V4_URL" in environment:
        if not (request := environment.get("CI_MERGE_REQUEST_IID")):
            return None
        project = environment.get("CI_MERGE_REQUEST_PROJECT_ID") or environment.get("CI_PROJECT_ID", "")
        notes = f"/projects/{quote(project, safe='')}/merge_requests/{quote(request, safe='')}/notes"
        headers = {"PRIVATE-TOKEN": _token(environment, "GITLAB_TOKEN")}
        return CommentThread(environment["CI_API_V4_URL"].rstrip("/"), notes, notes, "PUT", "author", headers)
    raise UsageError("This is neither a GitHub Actions job nor a GitLab CI job.")


def _token(environment: Mapping[str, str], name: str) -> str:
    if not (token := token_in(environment, name)):
        raise UsageError(f"Set {name} to a token that may write comments.")
    return token
