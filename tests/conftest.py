import gc
import inspect
import itertools
import json
import os
import re
import sys
import zlib

import pytest
from hypothesis import HealthCheck, settings

from tests.support import connections, effort, objects, programs, scheduling, servers
from tests.support.control_plane import ControlPlane
from tests.support.deploying import Deploying
from tests.support.kube import Kube, eventually, shared_kube
from tests.support.proxy import Proxy
from tests.support.workspace import Folder, Workspace, call

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_numbers = itertools.count(1)
_OUTSIDE = (
    "KUBERNETES_",
    "GIT_",
    "GITHUB_",
    "GITOPS_",
    "CI_",
    "NO_COLOR",
    "FORCE_COLOR",
    "AWS_",
    "SOPS_",
    "HELM_",
    "DOCKER_",
    "GNUPG",
    "NETRC",
    "XDG_CONFIG",
    "XDG_DATA",
    "KUBEBUILDER_",
)
_QUICK = (
    "engine/test_pipeline",
    "engine/test_controller",
    "reconcile/",
    "rollout/",
    "project/",
    "formats/",
    "safety/test_guards",
    "engine/test_work_queue",
    "report/test_fixtures",
)
_SLOW = ("review/test_rehearsal", "review/test_coverage", "sources/test_limits", "cli/test_install", "safety/")
_SERVERS = {"kube", "fresh_kube", "members", "cluster", "registry"}
# By fixture. Every worker would otherwise start these programs for itself.
_ON_ONE_WORKER = {"real": "members", "members": "members", "minio": "minio", "browser": "browser"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests of the core that need no server")


def pytest_configure(config):
    """A thorough run keeps the usual scheduling on all cores, for the sake of the races."""
    if hasattr(config, "workerinput") and sys.platform == "linux" and not effort.is_thorough():
        worker = config.workerinput
        scheduling.favour_throughput(worker["workerid"], worker["workercount"])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return scheduling.FromBothEnds(config, log) if config.getoption("dist") == "loadgroup" else None


def pytest_collection_finish():
    """Otherwise each full collection of garbage would scan every module and test."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_runtest_logfinish():
    """What outlives its test is scanned once, and not again by each later collection."""
    if os.environ.get("PYTEST_XDIST_WORKER"):
        gc.collect()
        gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def needs(item, fixtures):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return any(name in fixtures for name in (*item.fixturenames, *values) if isinstance(name, str))

    def is_quick(item):
        return item.nodeid.removeprefix("tests/").startswith(_QUICK) and not needs(item, _SERVERS)

    def place(item):
        """The workers meet near the quick tests, so that no slow one is left for last.

        Within a part, a fixed shuffle mixes the tests that wait with those that compute.
        """
        if needs(item, {"kube", "cluster"}) or "workspaces" in inspect.signature(item.function).parameters:
            part = 0
        elif is_quick(item):
            part = 1
        elif needs(item, _SERVERS) or item.nodeid.removeprefix("tests/").startswith(_SLOW):
            part = 3
        else:
            part = 2
        return part, zlib.crc32(item.nodeid.encode())

    if config.getoption("quick"):
        items[:] = filter(is_quick, items)
    for item in items:
        names = {*item.fixturenames, item.callspec.params.get("fleet") if hasattr(item, "callspec") else None}
        if groups := sorted(_ON_ONE_WORKER[name] for name in names & _ON_ONE_WORKER.keys()):
            item.add_marker(pytest.mark.xdist_group(groups[0]))
    if hasattr(config, "workerinput"):
        items.sort(key=place)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test may find the developer's own cluster, credentials, Git settings or cache."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.startswith(_OUTSIDE) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("PATH", f"{programs.folder()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")


@pytest.fixture(autouse=True)
def shared_connections(monkeypatch):
    monkeypatch.setattr("gitops.targets.cluster.client.Client._pools_for", connections.pools_for)


@pytest.fixture(autouse=True)
def audit_log(request, monkeypatch):
    monkeypatch.setattr(ControlPlane, "is_audited", request.node.get_closest_marker("audited") is not None)


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    with shared_kube(tmp_path_factory.mktemp("plane")) as kube:
        yield kube


@pytest.fixture(scope="session")
def members(tmp_path_factory):
    """Two more clusters, with no controllers."""
    with (
        shared_kube(tmp_path_factory.mktemp("a"), controllers=False) as a,
        shared_kube(tmp_path_factory.mktemp("b"), controllers=False) as b,
    ):
        yield {"a": a, "b": b}


@pytest.fixture
def fresh_kube(tmp_path):
    """An empty cluster, for a test that restarts it or leaves it unfit for others."""
    with ControlPlane(tmp_path / "plane") as plane:
        yield Kube(plane)


@pytest.fixture
def breakable(members, tmp_path):
    """A workspace on a cluster with no controllers, for a test that breaks the API of its own group there."""
    name, kube = f"t{next(_numbers)}", members["b"]
    kube.create(objects.namespace(name))
    space = Workspace(tmp_path / name, name, kube)
    yield space
    kube.delete(f"APIService.apiregistration.k8s.io/v1.{space.group}")
    kube.tidy(name)
    eventually(lambda: space.group not in json.dumps(kube.call("GET", "/apis")))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "repo")


@pytest.fixture
def workspaces(tmp_path, request):
    """Makes any number of workspaces, on "state" or "cluster"."""

    def make(target):
        name = f"t{next(_numbers)}"
        if target == "state":
            return Workspace(tmp_path / name, name, state=tmp_path / f"{name}.json")
        kube = request.getfixturevalue("kube")
        kube.create(objects.namespace(name))
        request.addfinalizer(lambda: kube.tidy(name))
        return Workspace(tmp_path / name, name, kube)

    return make


@pytest.fixture
def state(workspaces):
    return workspaces("state")


@pytest.fixture
def cluster(workspaces):
    return workspaces("cluster")


@pytest.fixture
def local(state):
    return Deploying(state)


@pytest.fixture
def live(cluster):
    yield Deploying(cluster)
    cluster.kube.delete("ConfigMap/argocd/argocd-cm")  # Its settings would hold for every later test.


@pytest.fixture(params=["state", "cluster"])
def both(request, workspaces):
    """The contract: a test that takes this runs on each target."""
    return workspaces(request.param)


@pytest.fixture(params=["state", "cluster"] if effort.is_thorough() else ["state"])
def either(request, workspaces):
    """For logic that lies above the targets, and that the tests with `both` already run through on a cluster."""
    return workspaces(request.param)


@pytest.fixture(params=[3, 4])
def helm(request, monkeypatch):
    monkeypatch.setenv("PATH", f"{programs.helm_folder(request.param)}{os.pathsep}{os.environ['PATH']}")
    assert call("helm", "version", "--short").startswith(f"v{request.param}.")


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.kube.plane) as proxy:
        cluster.kubeconfig = proxy.kubeconfig
        yield proxy


@pytest.fixture
def gateway(proxy):
    """A proxy that only spoils answers, so that the runs of a test can share their connections to it."""
    with connections.kept_open(proxy.url):
        yield proxy


@pytest.fixture
def impatient(monkeypatch):
    """Requests in this process are retried only briefly."""
    for name in ("_SERVER_ERROR", "_OUTAGE", "_FIRST_CONTACT"):
        monkeypatch.setattr(f"gitops.targets.cluster.client.{name}", 0.2)


@pytest.fixture
def web():
    with servers.Web() as web:
        yield web


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with servers.registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def seal(tmp_path, monkeypatch):
    """Encrypts a file in place, to an age key that the product is given."""
    call("age-keygen", "-o", key := tmp_path / "age.key")
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(key))
    recipient = re.search(r"age1\w+", key.read_text())[0]

    def seal(path, *flags):
        call("sops", "encrypt", "--in-place", "--age", recipient, *flags, path, cwd=tmp_path)
        return path

    seal.lose_key = lambda: monkeypatch.delenv("SOPS_AGE_KEY_FILE")
    return seal


@pytest.fixture
def gpg(tmp_path_factory, monkeypatch):
    """Makes a key, and gives its fingerprint."""
    monkeypatch.setenv("GNUPGHOME", str(home := tmp_path_factory.mktemp("g")))
    home.chmod(0o700)

    def make(name):
        call(
            "gpg",
            "--batch",
            "--passphrase",
            "",
            "--quick-generate-key",
            f"{name}@example.invalid",
            "rsa2048",
            "sign,encr",
        )
        return re.search(r"fpr:+(\w+)", call("gpg", "--with-colons", "--list-keys", f"{name}@example.invalid"))[1]

    yield make
    call("gpgconf", "--homedir", home, "--kill", "gpg-agent")
