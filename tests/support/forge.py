"""The comment and commit status APIs of GitHub and GitLab, as their docs describe them, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler
from itertools import groupby
from urllib.parse import parse_qs, urlsplit

from tests.support.loopback import LoopbackServer

TOKEN = "the-forge-token"
BOT, PERSON = {"id": 41, "type": "Bot"}, {"id": 7, "type": "User"}
ROUTES = {
    "github": ("/repos/shop/infra/issues/12/comments", r"/repos/shop/infra/issues/comments/(\d+)", "PATCH", "user"),
    "gitlab": (
        "/api/v4/projects/5/merge_requests/12/notes",
        r"/api/v4/projects/5/merge_requests/12/notes/(\d+)",
        "PUT",
        "author",
    ),
}
STATUSES = {
    "github": r"/repos/shop/infra/statuses/([0-9a-f]{40})",
    "gitlab": r"/api/v4/projects/shop%2Finfra/statuses/([0-9a-f]{40})",
}
STATES = {
    "github": (("error", "failure", "pending", "success"), 140),
    "gitlab": (("pending", "running", "success", "failed", "canceled", "skipped"), 255),
}


class Forge(LoopbackServer):
    def __init__(self, name, folder):
        super().__init__(_Handler)
        self.name, self.comments, self.writes, self.is_read_only = name, [], 0, False
        self.statuses, self.refusals, self.is_up = [], [], threading.Event()
        self.is_up.set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        (folder / "event.json").write_text(json.dumps({"pull_request": {"number": 12}}))
        self.environment = {
            "github": {
                "GITHUB_API_URL": self.url,
                "GITHUB_REPOSITORY": "shop/infra",
                "GITHUB_EVENT_PATH": str(folder / "event.json"),
                "GITHUB_TOKEN": TOKEN,
            },
            "gitlab": {
                "CI_API_V4_URL": f"{self.url}/api/v4",
                "CI_MERGE_REQUEST_PROJECT_ID": "5",
                "CI_MERGE_REQUEST_IID": "12",
                "GITLAB_TOKEN": TOKEN,
            },
        }[name]

    def states(self, commit, context):
        """The states that the commit has had, without repeats."""
        return [state for state, _ in groupby(status["state"] for status in self.about(commit, context))]

    def about(self, commit, context):
        return [s for s in self.statuses if (s["commit"], s.get("context") or s["name"]) == (commit, context)]

    def add(self, body, author=PERSON):
        self.comments.append({"id": len(self.comments) + 1, "body": body, ROUTES[self.name][3]: author})
        return self.comments[-1]


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        forge, url = self.server, urlsplit(self.path)
        listing, single, edit, _ = ROUTES[forge.name]
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if f"Bearer {TOKEN}" != self.headers.get("Authorization") and self.headers.get("PRIVATE-TOKEN") != TOKEN:
            return self.answer(401, {"message": "Bad credentials"})
        if (url.path == "/user") or (forge.is_read_only and self.command != "GET"):
            return self.answer(403, {"message": "Resource not accessible by integration"})
        if match := re.fullmatch(STATUSES[forge.name], url.path):
            return self.set_status(match[1], sent)
        if url.path == "/api/v4/user":
            return self.answer(200, BOT)
        if (self.command, url.path) == ("GET", listing):
            query = {key: int(values[0]) for key, values in parse_qs(url.query).items()}
            page, size = query.get("page", 1), min(query.get("per_page", 20), 100)
            ordered = forge.comments if forge.name == "github" else forge.comments[::-1]
            link = f'<{forge.url}{listing}?page=1>; rel="first", '
            link += f'<{forge.url}{listing}?page={page + 1}&per_page={size}>; rel="next"'
            more = {"Link": link} if forge.name == "github" else {"X-Next-Page": page + 1}
            return self.answer(200, ordered[(page - 1) * size : page * size], more if ordered[page * size :] else {})
        if len(sent.get("body", "")) > 65536:
            return self.answer(422, {"message": "Body is too long"})
        if forge.refusals:
            return self.answer(*forge.refusals.pop(0))
        forge.writes += 1
        if (self.command, url.path) == ("POST", listing):
            return self.answer(201, forge.add(sent["body"], BOT))
        if self.command == edit and (match := re.fullmatch(single, url.path)):
            forge.comments[int(match[1]) - 1]["body"] = sent["body"]
            return self.answer(200, forge.comments[int(match[1]) - 1])
        return self.answer(404, {"message": "Not Found"})

    def set_status(self, commit, sent):
        forge = self.server
        forge.is_up.wait()
        states, longest = STATES[forge.name]
        if forge.refusals:
            return self.answer(*forge.refusals.pop(0))
        if sent["state"] not in states or len(sent["description"]) > longest:
            return self.answer(422, {"message": "Validation Failed"})
        if forge.name == "gitlab" and [sent["state"], *forge.states(commit, sent["name"])[-1:]] == ["pending"] * 2:
            return self.answer(400, {"message": "Cannot transition status via :enqueue from :pending"})
        forge.statuses.append({"commit": commit, **sent})
        return self.answer(201, sent)

    do_GET = do_POST = do_PUT = do_PATCH = serve

    def answer(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass
