"""The least that Python could do: parse with libyaml and, given a kubeconfig, apply from 16 threads."""

import json
import sys
from pathlib import Path

import yaml


def apply(manifests: list[dict], kubeconfig: Path) -> None:
    import http.client
    import ssl
    import threading
    from concurrent.futures import ThreadPoolExecutor

    settings, own = yaml.safe_load(kubeconfig.read_text()), threading.local()
    host = settings["clusters"][0]["cluster"]["server"].removeprefix("https://")
    token = settings["users"][0]["user"]["token"]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/apply-patch+yaml"}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE

    def send(manifest: dict) -> None:
        meta, version = manifest["metadata"], manifest["apiVersion"]
        scope = f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
        path = f"/api{'s' * ('/' in version)}/{version}{scope}/{manifest['kind'].lower()}s/{meta['name']}"
        own.line = getattr(own, "line", None) or http.client.HTTPSConnection(host, context=tls)
        own.line.request("PATCH", f"{path}?fieldManager=bare&force=true", json.dumps(manifest), headers)
        answer = own.line.getresponse()
        body = answer.read()
        assert answer.status < 300, body

    with ThreadPoolExecutor(16) as pool:
        for is_first in (True, False):
            list(pool.map(send, (made for made in manifests if (made["kind"] == "Namespace") == is_first)))


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).rglob("*.yaml"))
    found = [manifest for file in files for manifest in yaml.load_all(file.read_bytes(), yaml.CSafeLoader)]
    if sys.argv[2:]:
        apply(found, Path(sys.argv[2]))
