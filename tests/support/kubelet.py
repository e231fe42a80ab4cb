"""A fake kubelet for one namespace, since the test clusters have no nodes. It writes each pod's status."""

import threading
from contextlib import suppress

from urllib3.exceptions import HTTPError


class Kubelet:
    """A pod becomes Ready, unless one of its images has "broken" in its name. That one cannot be pulled."""

    def __init__(self, kube, namespace):
        self._kube, self._namespace = kube, namespace
        self._stopped, self._thread = threading.Event(), threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _run(self):
        while not self._stopped.wait(0.4):
            # A pod may go at any moment, and a test may stop the API server.
            with suppress(AssertionError, HTTPError):
                for pod in self._kube.list("Pod", self._namespace):
                    if not pod["status"].get("containerStatuses"):
                        id = f"Pod/{self._namespace}/{pod['metadata']['name']}"
                        self._kube.patch(id, {"status": _status(pod)}, "kubelet", "status")


def _status(pod):
    containers = [_container_status(container) for container in pod["spec"]["containers"]]
    is_ready = all(container["ready"] for container in containers)
    return {
        "phase": "Running" if is_ready else "Pending",
        "conditions": [{"type": type, "status": str(is_ready)} for type in ("ContainersReady", "Ready")],
        "containerStatuses": containers,
    }


def _container_status(container):
    image, is_ready = container["image"], "broken" not in container["image"]
    waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
    state = {"running": {}} if is_ready else {"waiting": waiting}
    return {
        "name": container["name"],
        "image": image,
        "imageID": "",
        "ready": is_ready,
        "restartCount": 0,
        "state": state,
    }
