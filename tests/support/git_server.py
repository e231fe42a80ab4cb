"""Real Git over HTTP on loopback: `git http-backend` behind a small CGI host."""

import base64
import hashlib
import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import LoopbackServer


class GitServer(LoopbackServer):
    def __init__(self, root, login=None):
        super().__init__(_Handler)
        self.root, self.login, self.is_down = root, login, False
        self.redirect_to, self.authorizations = None, []
        self.url = self.lfs_downloads = f"http://127.0.0.1:{self.server_port}"
        self.moved, self.lfs_objects = {}, {}  # The new name of each repository, and the content for each SHA-256.

    def store(self, content):
        """Adds a Git LFS object, and gives its pointer."""
        self.lfs_objects[oid := hashlib.sha256(content).hexdigest()] = content
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.authorizations.append(given := self.headers.get("Authorization"))
        if server.is_down:
            return self.answer(404 if server.is_down is True else server.is_down, [])
        if server.login and given != f"Basic {base64.b64encode(server.login.encode()).decode()}":
            return self.answer(401, [("WWW-Authenticate", 'Basic realm="git"')])
        if server.redirect_to:
            return self.answer(302, [("Location", server.redirect_to + self.path)])
        name, _, rest = self.path[1:].partition("/")
        if name in server.moved:
            return self.answer(301, [("Location", f"{server.url}/{server.moved[name]}/{rest}")])
        if name == "lfs-objects":
            return self.answer(200, [], server.lfs_objects[rest])
        if path.endswith("/objects/batch"):
            answer = {"objects": [wanted | self.locate(wanted["oid"]) for wanted in json.loads(body)["objects"]]}
            return self.answer(200, [("Content-Type", "application/vnd.git-lfs+json")], json.dumps(answer).encode())
        variables = {
            "GIT_PROJECT_ROOT": str(server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.answer(int(headers.pop("Status", "200")[:3]), headers.items(), content)

    do_GET = do_POST = serve

    def locate(self, oid):
        if oid not in self.server.lfs_objects:
            return {"error": {"code": 404, "message": "no such object"}}
        return {"actions": {"download": {"href": f"{self.server.lfs_downloads}/lfs-objects/{oid}"}}}

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(content))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
