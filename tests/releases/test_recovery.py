"""No generated value is lost to a killed run, or to the upgrade from a gitops that made no releases."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

from tests.support import objects as o
from tests.support import releases as r
from tests.support.proxy import Fault
from tests.support.workspace import ROOT

CM = "ConfigMap"
WITHOUT_RELEASES = "6115d0f"
LOGIN = (
    "{{ $p := randAlphaNum 20 }}"
    + r.secret("login", password="$p")
    + "---\n"
    + o.templated("derived", sum="sha256sum $p", turn=".Values.turn")
    + "{{ if eq (int .Values.turn) 2 }}{{ $q := randAlphaNum 20 }}\n---\n"
    + r.secret("added", password="$q")
    + "---\n"
    + o.templated("derived-too", sum="sha256sum $q")
    + "{{ end }}"
)
SUMS = {"login": "derived", "added": "derived-too"}


def killed_at(cluster, proxy, number):
    """Kills an apply once the server has made that many of its writes. False if it makes fewer."""
    writes, process = [], None

    def rule(request):
        if request.is_write and "/leases" not in request.path:
            writes.append(request)
            if len(writes) > number:
                process.kill()
                return Fault(503)
        return None

    proxy.rule = rule
    with (process := cluster.spawn("apply")):
        process.communicate()
    proxy.rule = lambda _: None
    cluster.kube.delete(f"Lease.coordination.k8s.io/gitops-system/gitops.{cluster.name}")
    assert process.returncode in (0, -9)
    return process.returncode != 0


@pytest.mark.parametrize("turn", [1, 2], ids=["install", "upgrade"])
def test_a_run_that_is_killed_after_any_write_loses_nothing(cluster, proxy, turn):
    def generated():
        sums = (cluster.live(CM, name) for name in SUMS.values())
        found = {live["data"]["sum"] for live in sums if live}
        return found | {
            r.sha256(r.secret_data(cluster, name)["password"]) for name in SUMS if cluster.live("Secret", name)
        }

    for number in range(1, 20):
        if turn == 2:
            cluster.chart("web", {"all.yaml": LOGIN}, {"turn": 1})
            cluster.apply()
        cluster.chart("web", {"all.yaml": LOGIN}, {"turn": turn})
        was_killed, before = killed_at(cluster, proxy, number), generated()
        cluster.apply()
        assert before <= generated() and len(generated()) == turn
        assert r.history(cluster, "web") == [*[(1, "superseded")] * (turn - 1), (turn, "deployed")]
        cluster.diff(code=0)
        cluster.run("destroy", code=0)
        if not was_killed:
            break
    assert 5 <= number < 19


@pytest.fixture(scope="module")
def earlier_gitops(tmp_path_factory):
    archive = subprocess.run(["git", "-C", ROOT, "archive", WITHOUT_RELEASES, "gitops"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {WITHOUT_RELEASES}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("earlier"), filter="data")

    def apply(space, source):
        command = [sys.executable, "-m", "gitops", "apply", source, *space.flags]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and not r.release_secrets(space), done.stdout + done.stderr

    return apply


@pytest.mark.xdist_group("earlier gitops")
@pytest.mark.parametrize("form", ["App", "chart", "helmCharts"])
def test_a_chart_that_was_applied_with_no_release_gets_one_and_nothing_else_happens(cluster, earlier_gitops, form):
    tls = '{{ $ca := genCA "ca" 365 }}{{ $cert := genSignedCert "db" nil (list "db.example.com") 365 $ca }}'
    web = o.deployment("web", container={"args": ["--id={{ uuidv4 }}"]})
    web["spec"]["template"]["metadata"]["annotations"] = {"sum": "SUM", "roll": "r{{ randAlphaNum 5 }}"}
    checksum = '{{ include (print .Template.BasePath "/kept.yaml") . | sha256sum }}'
    templates = {
        "login.yaml": LOGIN,
        "kept.yaml": r.kept_by_lookup("kept") + r.secret("kept", password="$password", hash='htpasswd "a" $password'),
        "once.yaml": '{{ if not (lookup "v1" "Secret" .Release.Namespace "once") }}'
        + r.secret("once", key="randAlphaNum 32 | sha256sum")
        + "{{ end }}",
        "tls.yaml": tls + r.secret("tls", ca="$ca.Cert", crt="$cert.Cert", key="$cert.Key"),
        "web.yaml": json.dumps(web, indent=1).replace("SUM", checksum),
        "first.yaml": f"{{{{ if .Release.IsInstall }}}}{json.dumps(o.config_map('first'))}{{{{ end }}}}",
        "random.yaml": r.plain_job("random-{{ randAlpha 8 | lower }}"),
        "dated.yaml": r.plain_job("dated-{{ now | unixEpoch }}"),
        "numbered.yaml": r.plain_job("numbered-{{ .Release.Revision }}"),
        "install.yaml": o.config_map("install", notes={"helm.sh/hook": "pre-install"}),
        "upgrade.yaml": o.config_map("upgrade", notes={"helm.sh/hook": "post-install,post-upgrade"}),
    }
    source = cluster.chart("charts/web", templates, {"turn": 1})
    if form != "chart":
        source = cluster.path
        cluster.set(o.app("web", {"path": "charts/web"}))
    if form == "helmCharts":
        cluster.remove("app.yaml")
        cluster.kustomization("", helmCharts=[{"name": "web", "releaseName": "web", "namespace": cluster.name}])

    def live():
        objects = (
            each
            for kind in (CM, "Secret", "Deployment.apps", "Job.batch")
            for each in cluster.kube.list(kind, cluster.name)
        )
        found = {
            each["metadata"]["name"]: (each["metadata"]["uid"], each.get("data"), each.get("spec")) for each in objects
        }
        return {name: each for name, each in found.items() if not name.startswith(("sh.helm.", "kube-root"))}

    earlier_gitops(cluster, source)
    before = live()
    assert set(cluster.apply(source=source).actions.values()) <= {"update"}
    assert live() == before
    cluster.diff(source=source, code=0)
    assert form == "helmCharts" or r.history(cluster, "web") == [(1, "deployed")]

    cluster.write("charts/web/values.yaml", {"turn": 2})
    cluster.apply(source=source)
    after = live()
    assert all(after[name][1] == before[name][1] for name in ("login", "kept", "once", "tls"))
    assert after["install"] == before["install"] and after["derived"][1]["turn"] == "2"


@pytest.mark.xdist_group("earlier gitops")
def test_a_chart_that_draws_nothing_once_lookup_works_is_not_restarted(cluster, earlier_gitops):
    found = 'lookup "v1" "Secret" .Release.Namespace "login"'
    start = '{{ $p := "" }}{{ with ' + found + " }}{{ $p = b64dec .data.a }}{{ else }}{{ $p = randAlpha 9 }}{{ end }}"
    web = o.deployment("web")
    web["spec"]["template"]["metadata"]["annotations"] = {"sum": "SUM"}
    checksum = '{{ include (print .Template.BasePath "/login.yaml") . | sha256sum }}'
    templates = {"login.yaml": start + r.secret("login", a="$p"), "web.yaml": json.dumps(web).replace("SUM", checksum)}
    earlier_gitops(cluster, source := cluster.chart("web", templates))
    before = cluster.live("Deployment.apps", "web")["spec"]
    cluster.apply(source=source)
    assert cluster.live("Deployment.apps", "web")["spec"] == before
