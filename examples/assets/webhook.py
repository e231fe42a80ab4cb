"""One webhook of each type. Run it as: python webhook.py [PORT]"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


def answer(path, parameters, pages):
    if path == "/footer":
        footed = {name: f"{text}\n{parameters['text']}\n".encode() for name, text in pages.items()}
        return 200, {
            "files": [{"path": name, "content": base64.b64encode(data).decode()} for name, data in footed.items()]
        }
    if path == "/check":
        untitled = [name for name, text in pages.items() if not text.startswith("# ")]
        return (422, {"message": f"{untitled[0]} has no title"}) if untitled else (200, {})
    return 200, {"metadata": {name: {"title": text.splitlines()[0][2:]} for name, text in pages.items()}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        posted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        pages = {one["path"]: base64.b64decode(one["content"]).decode() for one in posted["files"]}
        status, body = answer(self.path, posted["parameters"], pages)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8099), Handler)
print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
