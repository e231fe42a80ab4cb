"""Serves the charts beside it as a Helm repository on loopback, for examples/flux and examples/argocd."""

import subprocess
import sys
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    charts = [chart.parent for chart in Path(__file__).parent.glob("*/Chart.yaml")]
    subprocess.run(["helm", "package", *charts, "--destination", folder], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["helm", "repo", "index", folder], check=True)
    address = ("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8879)
    with ThreadingHTTPServer(address, partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
