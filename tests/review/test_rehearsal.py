"""`diff --base --rehearse`. Each run starts a server, so one change makes many mistakes at once."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gitops.review.rehearsal.refusals import field_of, is_new
from tests.support import compat as f
from tests.support import objects as o
from tests.support import programs
from tests.support.kube import eventually, needs_policies
from tests.support.workspace import COMMAND, ROOT, public_data, run

ADMISSION = "admissionregistration.k8s.io/v1"
TOO_MUCH = {"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}
UNMOUNTED = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
SIZE = {"type": "object", "properties": {"size": {"type": "integer"}, "class": {"type": "string"}}}
RULES = SIZE | {
    "x-kubernetes-validations": [
        {"rule": "self.size <= 10", "message": "at most ten"},
        {"rule": "self.size >= oldSelf.size", "message": "it may only grow"},
    ]
}


def rehearsed(space, *flags, code=1):
    ran = space.review("--rehearse", *flags, code=code)
    assert ran.json["method"] == "rehearsal"
    return ran, *({short(w["id"]): w["message"] for w in ran.warnings(reason)} for reason in ("Refused", "Unchecked"))


def short(id):
    return id.rpartition("/")[2]


def assert_says(found, expected):
    assert found.keys() == expected.keys(), found
    assert [name for name, words in expected.items() if words not in found[name]] == [], found


def node_port(name, port):
    return o.service(name, {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]})


def labelled(manifest, **labels):
    return manifest | {"metadata": manifest["metadata"] | {"labels": labels}}


def secured(name, mode="enforce", level="baseline"):
    return labelled(o.namespace(name), **{f"pod-security.kubernetes.io/{mode}": level})


def privileged(name, namespace):
    return o.deployment(name, container={"securityContext": {"privileged": True}}, namespace=namespace)


def policy(name, resource, expression, group="", binding=None, **spec):
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}
    spec |= {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": expression, "message": name}],
    }
    bound = {"policyName": name, "validationActions": ["Deny"], **(binding or {})}
    return [
        o.manifest(ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec),
        o.manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=bound),
    ]


def test_built_in_validation_and_pod_security(state):
    replaceable = {"gitops/replace": "allow"}
    kept = [node_port("holder", 30500), secured("strict"), secured("lenient", "warn"), privileged("old", "tightened")]
    state.committed(
        *kept,
        o.namespace("tightened"),
        o.deployment("selector"),
        o.deployment("replaced", notes=replaceable),
        o.deployment("was-broken", container=TOO_MUCH),
        o.deployment("more-broken", container=TOO_MUCH),
        o.claim("grows"),
        node_port("z-gives", 30600),
    )
    cron = {"schedule": "61 * * * *", "jobTemplate": {"spec": o.job("x")["spec"]}}
    claims = [{"metadata": {"name": "data"}, "spec": o.claim("x")["spec"]}]
    pod = {"serviceAccountName": "elsewhere", "priorityClassName": "high", "runtimeClassName": "gvisor"}
    state.set(
        *kept,
        secured("tightened"),
        o.deployment("selector", app="other"),
        o.deployment("replaced", app="other", notes=replaceable),
        o.deployment("was-broken", container={**TOO_MUCH, "image": "app:2"}),
        o.deployment("more-broken", container=TOO_MUCH | UNMOUNTED),
        o.claim("grows", {"resources": {"requests": {"storage": "2Gi"}}}),
        node_port("a-takes", 30600),
        node_port("z-gives", 30601),
        node_port("taker", 30500),
        o.service("addressed", {"clusterIP": "172.20.0.10"}),
        o.deployment("greedy", container=TOO_MUCH),
        o.deployment("unmounted", container=UNMOUNTED),
        o.stateful_set("db", {"volumeClaimTemplates": claims}, container=UNMOUNTED, pod=pod, namespace="strict"),
        o.manifest("batch/v1", "CronJob", "cron", spec=cron),
        privileged("root", "strict"),
        privileged("warned", "lenient"),
        o.widget("unknown.example.com", "mystery"),
        o.secret("tls", {"tls.crt": "hunter2-canary"}, type="kubernetes.io/tls"),
    )
    ran, refused, unchecked = rehearsed(state, "--fail-on", "Refused")
    expected = {"selector": "field is immutable", "more-broken": 'Not found: "data"', "taker": "already allocated"}
    expected |= {"greedy": "less than or equal to cpu limit", "unmounted": 'Not found: "data"', "cron": "spec.schedule"}
    expected |= {"root": "its pods would be rejected: violates PodSecurity", "old": "privileged", "tls": "tls.key"}
    assert_says(refused, expected)
    assert_says(unchecked, {"mystery": "its CRD is not known", "addressed": "depends on the cluster"})
    assert ran.json["rehearsal"] | {"kubeVersion": ""} == {"kubeVersion": "", "checked": 17, "unchecked": 2, "runs": 1}
    assert "hunter2-canary" not in ran.out + ran.err
    (line,) = (int(w["source"].partition(":")[2]) for w in ran.warnings("Refused") if short(w["id"]) == "cron")
    assert "61 * * * *" in (state.path / "app.yaml").read_text().splitlines()[line - 1]


def test_crd_schemas_rules_and_changes(state):
    ruled, narrowed, versioned, outside = (
        f"{name}.example.com" for name in ("ruled", "narrowed", "versioned", "outside")
    )
    kept = [o.crd(ruled, spec=RULES), o.widget(narrowed, "large", {"size": 9}), o.widget(narrowed, "small")]
    state.configure(rehearsal={"setup": [".crds"]})
    state.write(".crds/outside.yaml", o.crd(outside, spec=SIZE))
    state.committed(*kept, o.crd(narrowed, spec=SIZE), o.crd(versioned), o.widget(ruled, "shrinks", {"size": 5}))
    state.set(
        *kept,
        o.crd(narrowed, spec={"type": "object", "properties": {"size": {"type": "integer", "maximum": 5}}}),
        o.crd(versioned, versions=("v2",)),
        o.widget(ruled, "shrinks", {"size": 4}),
        o.widget(ruled, "huge", {"size": 11}),
        o.widget(ruled, "fine"),
        o.widget(outside, "typed", {"size": "big"}),
    )
    ran = state.review("--rehearse", output="markdown")
    assert "8 of 8 objects checked" in ran.out
    refused = [line for line in ran.out.replace("`", "").splitlines() if line.startswith("- **Refused**")]
    expected = {
        "large": "less than or equal to 5",
        f"widgets.{versioned}": "storedVersions",
        "shrinks": "may only grow",
    }
    expected |= {"huge": "at most ten", "typed": "size"}
    assert_says({short(line.split()[2]): line for line in refused}, expected)


@needs_policies
def test_admission_policies(state):
    limit = {"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}}

    def reads(name):
        return {"paramRef": {"name": name, "namespace": state.name, "parameterNotFoundAction": "Deny"}}

    kept = [
        *policy(
            "few-replicas", "deployments", "object.spec.replicas <= int(params.data.v)", "apps", reads("a"), **limit
        ),
        *policy("unknown-parameter", "deployments", "false", "apps", reads("in-cluster"), **limit),
        *policy("no-latest", "pods", "object.spec.containers.all(c, !c.image.endsWith(':latest'))"),
        *policy("team-prefix", "namespaces", "object.metadata.name.startsWith('team-')"),
        o.numbered(3),
        o.service("unlabelled"),
        labelled(o.service("labelled"), team="a"),
    ]
    state.configure(rehearsal={"setup": [".platform/policy.yaml"]})
    state.write(".platform/policy.yaml", *policy("no-accounts", "serviceaccounts", "false"))
    state.committed(*kept, *policy("removed", "secrets", "false"), o.deployment("excused", {"replicas": 9}))
    state.set(
        *kept,
        *policy("needs-team", "services", "has(object.metadata.labels)"),
        o.deployment("excused", {"replicas": 8}),
        o.deployment("many", {"replicas": 4}),
        o.deployment("few", {"replicas": 3}),
        o.deployment("floating", container={"image": "app:latest"}),
        o.manifest("v1", "ServiceAccount", "robot"),
        o.secret("allowed", {"a": "b"}),
        o.namespace("rogue"),
        o.namespace("team-a"),
    )
    expected = {"many": "few-replicas", "floating": "no-latest", "robot": "no-accounts", "unlabelled": "needs-team"}
    assert_says(rehearsed(state)[1], expected | {"rogue": "team-prefix"})


@needs_policies
def test_clusters_are_kept_apart_and_identical_ones_share_a_run(state):
    clusters = [o.cluster(name, {"ring": name[0]}) for name in ("a1", "a2", "b1")]
    apps = [o.app(name, clusters={"matchLabels": {"ring": name}}) for name in "ab"]
    strict = [
        secured("shared"),
        node_port("holder", 30500),
        o.crd("a.example.com"),
        *policy("none", "configmaps", "false"),
    ]
    state.write("apps/a/base.yaml", *strict)
    state.write("apps/b/base.yaml", o.numbered(1))
    state.committed(*clusters, *apps)
    for name in "ab":
        added = [
            privileged("root", "shared"),
            node_port("taker", 30500),
            o.config_map("c"),
            o.widget("a.example.com", "w"),
        ]
        state.write(f"apps/{name}/new.yaml", *added)
    ran, refused, unchecked = rehearsed(state)
    assert refused.keys() == {f"{name}@{at}" for name in ("root", "taker", "c") for at in ("a1", "a2")}
    assert unchecked.keys() == {"w@b1"} and ran.json["rehearsal"]["runs"] == 2


def test_a_flux_repository_with_variables_and_secrets_that_are_not_known(state, seal):
    def sync(name, **spec):
        source = {"kind": "GitRepository", "name": "flux-system"}
        spec |= {"path": f"./{name}", "prune": True, "interval": "5m", "sourceRef": source}
        return o.manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, namespace="flux-system", spec=spec)

    variables = {"substituteFrom": [{"kind": "Secret", "name": "cluster-vars"}]}
    state.write("clusters/prod/apps.yaml", sync("apps", postBuild=variables), sync("forced", force=True))
    state.write("apps/a.yaml", o.numbered(1))
    state.write("forced/web.yaml", o.deployment("web"))
    state.commit()
    state.write("forced/web.yaml", o.deployment("web", app="other"))
    state.write("apps/b.yaml", o.deployment("greedy", container=TOO_MUCH), o.service("named", {"type": "${TYPE}"}))
    seal(
        state.write(
            "apps/s.yaml", o.secret("pull", {".dockerconfigjson": "{}"}, type="kubernetes.io/dockerconfigjson")
        ),
        "--encrypted-regex",
        "^stringData$",
    )
    _, refused, unchecked = rehearsed(state)
    assert_says(refused, {"greedy": "cpu limit"})
    assert_says(unchecked, {"named": "a variable that is not resolved", "pull": "a stand-in"})


@needs_policies
def test_an_older_kubernetes_lacks_apis_and_fields(state, monkeypatch):
    state.committed(
        o.service("near", {"trafficDistribution": "PreferClose"}), *policy("any", "secrets", "true"), o.numbered(1)
    )
    assert (
        "gitops tools install --kube-version 1.29" in state.review("--rehearse", "--kube-version", "1.29", code=2).err
    )
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(programs.folder(programs.OLDEST_KUBERNETES)))
    # With no change, the question is whether the whole repository is ready for that version.
    ran, refused, _ = rehearsed(state, "--kube-version", "1.29")
    assert_says(refused, {"near": "trafficDistribution", "any": "does not serve ValidatingAdmissionPolicy"})
    assert ran.json["rehearsal"]["kubeVersion"].startswith("1.29.") and ran.json["changes"] == []


def test_the_server_validates_what_could_call_out_and_never_does(state):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        address = {"url": f"https://127.0.0.1:{port}/"}
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}
        hook = {"name": "a.example.com", "clientConfig": address, "rules": [rule], "sideEffects": "None"}
        hook["admissionReviewVersions"] = ["v1"]
        crd = o.crd(state.group, versions=("v1", "v2"))
        webhook = {"clientConfig": address, "conversionReviewVersions": ["v1"]}
        crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        service = {"namespace": state.name, "name": "api", "port": port}
        api = {
            "group": "x.example.com",
            "version": "v1",
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
            "service": service,
        }
        callers = [
            o.manifest(ADMISSION, f"{verb}WebhookConfiguration", "h", webhooks=[hook])
            for verb in ("Validating", "Mutating")
        ]
        state.committed(*callers, crd, o.widget(state.group, "w", version="v2"))
        state.set(
            *(caller | {"webhooks": [hook | {"timeoutSeconds": 5}]} for caller in callers),
            crd,
            o.widget(state.group, "w", {"size": 2}, version="v2"),
            o.service("api", {"type": "ExternalName", "externalName": "localhost", "selector": None}),
            o.manifest("apiregistration.k8s.io/v1", "APIService", "v1.x.example.com", spec=api),
            o.manifest(ADMISSION, "ValidatingWebhookConfiguration", "slow", webhooks=[hook | {"timeoutSeconds": 99}]),
        )
        ran, refused, _ = rehearsed(state)
        assert_says(refused, {"slow": "timeoutSeconds"})
        assert ran.json["rehearsal"]["checked"] == 6
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def servers_in(folder):
    """The processes whose working directory is in the folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link] if os.readlink(link).startswith(str(folder)) else []
        except OSError:
            continue
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, "timeout"])
def test_nothing_is_left_behind(state, tmp_path, ending):
    state.committed(o.numbered(1))
    state.set(o.numbered(2))
    (scratch := tmp_path / "scratch").mkdir()
    command = [
        *COMMAND,
        "diff",
        state.path,
        "--base",
        "main",
        "--rehearse",
        *["--timeout", "50ms"] * (ending == "timeout"),
    ]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        if ending != "timeout":
            eventually(lambda: len(servers_in(scratch)) == 2)
            os.killpg(process.pid, ending)
        errors = process.communicate()[1]
    eventually(lambda: not servers_in(scratch) and not list(scratch.iterdir()))
    assert "Traceback" not in errors and (ending != "timeout" or "did not finish in 0.05s" in errors)


def test_all_of_kube_prometheus_is_accepted(state):
    state.committed(o.numbered(1))
    for path in public_data("kube-prometheus").rglob("*.yaml"):
        state.write(f"monitoring/{path.name}", path.read_bytes())
    ran, refused, unchecked = rehearsed(state)
    assert refused == unchecked == {} and ran.json["rehearsal"]["checked"] == ran.json["summary"]["create"] > 100


def test_mistakes_in_the_settings(state, monkeypatch):
    state.committed(o.numbered(1))
    assert "need --base" in state.diff("--rehearse", code=2).err
    assert "not a Kubernetes version" in state.review("--kube-version", "latest", code=2).err
    state.configure(rehearsal={"kubeVersion": 1.3})
    assert "gitops.yaml:2: rehearsal.kubeVersion must be a string" in state.review(code=2).err
    state.configure(rehearsal={"setup": ["crds"]})
    assert "crds: no such file or folder" in state.review("--rehearse", code=2).err
    monkeypatch.setenv("PATH", os.defpath)
    assert (
        "kube-apiserver is needed, and is not on PATH. To install it, run: gitops tools install"
        in state.review("--rehearse", code=2).err
    )


def test_tools_are_found_on_path_and_then_in_our_folder(monkeypatch, tmp_path):
    def found():
        return {tool["name"]: tool["path"] for tool in run("tools", "-o", "json", code=0).json["tools"]}

    assert found()["helm"] == programs.program("helm")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert set(found().values()) == {None}
    (tmp_path / "gitops/tools").mkdir(parents=True)
    (tmp_path / "gitops/tools/helm").symlink_to(programs.folder().parent)
    assert "Installing helm" in run("tools", "install", "helm", code=0).err
    assert found()["helm"] == str(tmp_path / "gitops/tools/helm/bin/helm")
    assert "Did you mean helm?" in run("tools", "install", "hlem", code=2).err


LIMIT = 'spec.containers[{}].resources.requests: Invalid value: "{}": must be less than or equal to cpu limit of 1'
MOUNT = 'spec.containers[0].volumeMounts[0].name: Not found: "data"'


@pytest.mark.parametrize(
    ("head", "base", "is_blamed"),
    [
        (f'Pod "a" is invalid: {LIMIT.format(1, 3)}', f'Pod "a" is invalid: [{LIMIT.format(0, 2)}, {MOUNT}]', False),
        (
            f'Pod "a" is invalid: [{LIMIT.format(0, 2)}, {LIMIT.format(1, 2)}]',
            f'Pod "a" is invalid: {LIMIT.format(0, 2)}',
            True,
        ),
        (
            'violates PodSecurity "baseline:latest": privileged (container "b")',
            'violates PodSecurity "baseline:latest": hostPort (container "a"), privileged (container "a")',
            False,
        ),
        (
            'violates PodSecurity "baseline:latest": hostPort (container "a")',
            'violates PodSecurity "baseline:latest": privileged (container "a")',
            True,
        ),
        ("policy 'a' denied request", "policy 'b' denied request", True),
    ],
)
def test_only_a_new_cause_is_blamed_on_the_change(head, base, is_blamed):
    assert is_new(head, base) == is_blamed


def test_the_field_of_a_refusal():
    assert field_of(f'Pod "a" is invalid: [{MOUNT}]') == ("spec", "containers", 0, "volumeMounts", 0, "name")


def test_the_readme_quotes_a_real_refusal(folder):
    folder.write("web.yaml", o.deployment("web"))
    folder.commit()
    folder.write("web.yaml", o.deployment("web", container=TOO_MUCH))
    comment = run("diff", folder.path, "--base", "main", "--rehearse", "-o", "markdown", code=1).out
    (refusal,) = (line for line in comment.splitlines() if line.startswith("- **Refused**"))
    assert f"> {refusal}\n" in (ROOT / "README.md").read_text()


@needs_policies
def test_pods_are_tried_as_a_controller_would_create_them(state):
    def limits(namespace, *entries):
        return o.manifest("v1", "LimitRange", "limits", namespace=namespace, spec={"limits": list(entries)})

    most = {"type": "Container", "max": {"memory": "256Mi"}}
    large = {"resources": {"limits": {"memory": "4Gi"}}}
    kept = [
        limits(state.name, most, {"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}),
        o.deployment("tightened", container=large, namespace="other"),
        *policy("owned", "pods", "has(object.metadata.ownerReferences) && object.spec.serviceAccountName != 'admin'"),
        *policy("limited", "pods", "object.spec.containers.all(c, has(c.resources.limits))"),
        *policy("only-ops", "secrets", "request.userInfo.username == 'ops'"),
    ]
    state.committed(*kept)
    state.set(
        *kept,
        limits("other", most),
        o.deployment("defaulted"),
        o.deployment("large", container=large),
        o.deployment("spaced", container={"image": "web:1 "}),
        o.claim("roomy", {"resources": {"requests": {"storage": "9Gi"}}}),
        o.secret("by-user", {"a": "b"}),
        o.numbered(1) | {"metadata": {"name": "finalized", "finalizers": ["cleanup"]}},
    )
    _, refused, unchecked = rehearsed(state)
    expected = dict.fromkeys(("large", "tightened"), "maximum memory usage") | {"roomy": "maximum storage usage"}
    assert_says(refused, expected | {"spaced": "whitespace", "finalized": "finalizer"})
    assert_says(unchecked, {"by-user": "who applies it"})


def test_flux_counts_unchanged_charts_frees_ports_between_kustomizations_and_skips_what_it_ignores(folder):
    def job(image):
        ignored = o.job("ignored", notes={"kustomize.toolkit.fluxcd.io/ssa": "Ignore"})
        ignored["spec"]["template"]["spec"]["containers"][0]["image"] = image
        return ignored

    f.bootstrap(folder)
    here = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    release = f.release("platform") | {"spec": {"chart": {"spec": {"chart": "platform", "sourceRef": here}}}}
    folder.chart("platform", {"a.yaml": node_port("holder", 30002), "b.yaml": secured("strict")})
    folder.write("clusters/prod/all.yaml", release, *(f.kustomization(name, f"./{name}") for name in "ab"))
    folder.write("a/all.yaml", o.numbered(1), node_port("old", 30001))
    folder.write("b/all.yaml", job("app:1"))
    f.propose(folder)
    folder.write("a/all.yaml", o.numbered(1))
    added = node_port("new", 30001), node_port("taker", 30002), privileged("root", "strict")
    folder.write("b/all.yaml", job("app:2"), *added)
    ran = f.review(folder, "--rehearse")
    refused = {short(warning["id"]): warning["message"] for warning in ran.warnings("Refused")}
    assert_says(refused, {"taker": "already allocated", "root": "PodSecurity"})
    assert ran.holds == {}


def test_a_gate_on_refusals_says_so_when_nothing_is_rehearsed(state):
    state.committed(o.numbered(1))
    assert "Only --rehearse" in state.review("--fail-on", "Refused", code=0).err
