"""The verdict of a review, and what it says that an upgrade breaks."""

import json

import pytest

from gitops.core.versions import bump_between
from gitops.reconcile.impact.images import image_concern
from tests.support import compat as f
from tests.support import objects as o
from tests.support.archives import tar
from tests.support.workspace import run

HOOK = {"helm.sh/hook": "pre-install,pre-upgrade"}
RBAC = "rbac.authorization.k8s.io/v1"
LABELS = {"helm.sh/chart": "web-{{ .Chart.Version }}"}


def labelled(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"labels": LABELS}}


WEB = labelled(o.deployment("web", container={"image": "web:{{ .Chart.Version }}"}))


@pytest.fixture
def bump(state, web):
    """Reviews a HelmRelease that goes from one chart to another. Each is given by its files."""

    def review(old, new, version="1.0.1", values=None, *flags, code=1, output="json"):
        rows = []
        for number, files in (("1.0.0", old), (version, new)):
            files = {"Chart.yaml": {"apiVersion": "v2", "name": "web", "version": number}, **files}
            texts = {f"web/{name}": text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
            web.files[f"/{number}.tgz"] = tar({name: text.encode() for name, text in texts.items()})
            rows.append({"name": "web", "version": number, "urls": [f"{number}.tgz"]})
        web.files["/index.yaml"] = json.dumps({"entries": {"web": rows}}).encode()
        for number in ("1.0.0", version):
            state.commit()
            release = f.release("web", version=number, values=values or {})
            state.write("clusters/prod/web.yaml", f.source("HelmRepository", "charts", web.url), release)
        return state.review(*flags, code=code, output=output)

    return review


def templates(*manifests):
    return {f"templates/{number}.yaml": manifest for number, manifest in enumerate(manifests)}


def messages(review, reason):
    return [warning["message"] for warning in review.warnings(reason)]


@pytest.mark.parametrize(
    ("old", "new", "size"),
    [
        ("1.2.3", "1.2.10", "patch"),
        ("v1.2.3", "1.3.0", "minor"),
        ("15-alpine", "16-alpine", "major"),
        ("2.0.0", "1.9.0", "downgrade"),
        ("1.2.3", "1.3.0-rc.1", "other"),
        ("1a2b3c4", "1f00ba4", "other"),
        ("latest", "1.0.0", "other"),
    ],
)
def test_the_size_of_a_bump(old, new, size):
    assert bump_between(old, new) == size


def test_a_patch_with_unchanged_hooks_is_routine_and_short(bump):
    role = o.manifest(
        RBAC, "Role", "setup", HOOK, rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]
    )
    subjects, ref = [{"kind": "ServiceAccount", "name": "setup"}], {"kind": "Role", "name": "setup"}
    binding = o.manifest(RBAC, "RoleBinding", "setup", HOOK, subjects=subjects, roleRef=ref)
    job = o.job("migrate", container={"image": "migrate:{{ .Chart.Version }}"}, notes=HOOK)
    chart = templates(WEB, labelled(role), labelled(binding), job, o.manifest("v1", "ServiceAccount", "setup", HOOK))
    review = bump(chart, chart, "1.0.1", None, "--fail-on", "attention", code=0).json
    assert review["verdict"] == "routine" and "RightsGained" not in str(review["warnings"])
    assert review["charts"] == [
        {"app": "HelmRelease/shop/web", "chart": "web", "old": "1.0.0", "new": "1.0.1", "bump": "patch"}
    ]
    assert {image["new"] for image in review["images"]} == {"web:1.0.1", "migrate:1.0.1"}
    comment = bump(chart, chart, output="markdown").out
    assert comment.splitlines()[2].startswith("**Routine:**") and "3 unchanged hooks run again" in comment
    assert "restartPolicy" not in comment


@pytest.mark.parametrize(
    ("version", "new", "reason"),
    [
        ("2.0.0", [WEB], "web takes a major step from 1.0.0 to 2.0.0"),
        ("1.0.1", [WEB, o.config_map("new")], "more than images and versions change in 1 object"),
        ("1.0.1", [WEB, o.job("migrate", notes=HOOK)], "more than images and versions change in 1 object"),
        ("1.0.1", [labelled(o.deployment("web", container={"image": "other:1.0.1"}))], "the image web becomes other"),
        ("1.0.1", [labelled(o.deployment("web", container={"image": "web:2.0"}))], "the image web takes a major step"),
    ],
)
def test_anything_more_needs_attention(bump, version, new, reason):
    review = bump(templates(WEB), templates(*new), version, None, "--fail-on", "attention").json
    assert review["verdict"] == "attention" and reason in review["verdictReason"]


def test_a_major_bump_of_a_wrapped_chart_is_not_routine(state):
    def commit(version):
        state.chart("app/charts/db", {"db.yaml": o.config_map("db")}, version=version)
        state.chart("app", {})

    commit("1.0.0")
    state.commit()
    commit("2.0.0")
    review = state.review(code=0).json
    assert (review["verdict"], review["charts"][0]["chart"], review["charts"][0]["bump"]) == (
        "attention",
        "db",
        "major",
    )


@pytest.mark.parametrize("flags", [("--exit-zero",), ("--fail-on", "delete"), ("--fail-on", "broken")])
def test_a_chart_that_rejects_the_values_fails_every_gate(bump, flags):
    strict = templates(WEB) | {"values.schema.json": {"type": "object", "additionalProperties": False}}
    review = bump(templates(WEB), strict, "2.0.0", {"logging": "info"}, *flags)
    assert review.json["verdict"] == "broken" and "logging" in messages(review, "RenderFailed")[0]


def test_a_chart_that_cannot_be_fetched_is_only_incomplete(bump):
    review = bump(templates(WEB), templates(WEB), "2.0.0", None, "--offline", "--fail-on", "broken", code=0)
    assert review.json["verdict"] == "incomplete"


def test_only_a_value_that_had_an_effect_and_now_has_none_is_named(bump, state):
    def chart(defaults, **data):
        return {"values.yaml": defaults, "templates/a.yaml": o.templated("a", **data)}

    old = chart(
        {"metrics": {"enabled": True}},
        exposure=".Values.service.exposure",
        debug=".Values.log.debug",
        level=".Values.log.level",
        size=".Values.size",
        mode=".Values.mode",
        port="and .Values.metrics.enabled .Values.metrics.port",
    )
    new = chart(
        {"metrics": {"enabled": False}, "size": 3, "mode": "fast"},
        size='get $.Values (print "si" "ze")',
        mode='eq (get $.Values (print "mo" "de")) "fast"',
        port="and .Values.metrics.enabled .Values.metrics.port",
    )
    values = {
        "service": {"exposure": "ClusterIP"},
        "log": {"debug": False, "level": "info"},
        "size": 3,
        "mode": "slow",
        "metrics": {"port": 9090},
        "neverRead": "at all",
    }
    found = bump(old, new, "2.0.0", values).warnings("ValueDropped")
    lines = (state.path / "clusters/prod/web.yaml").read_text().splitlines()
    places = {each["message"].split()[0]: lines[int(each["source"].rpartition(":")[2]) - 1].strip() for each in found}
    assert places == {"service.exposure": "exposure: ClusterIP", "log": "log:", "metrics.port": "port: 9090"}


def test_a_dropped_value_is_found_in_the_file_that_sets_it(state):
    state.write("prod.yaml", "# Production\nreplicas: 2\ncolour: blue\n")
    state.chart("chart", {"a.yaml": o.templated("a", n=".Values.replicas", c=".Values.colour")})
    state.committed(o.app("web", {"path": "chart"}, valuesFrom=[{"file": "prod.yaml"}]))
    state.chart("chart", {"a.yaml": o.templated("a", n=".Values.replicas", c=".Values.color")})
    (found,) = state.review().warnings("ValueDropped")
    assert (found["source"], found["message"].split()[0]) == ("prod.yaml:3", "colour")


def test_a_crd_names_what_it_loses_and_who_uses_that_and_comes_last(state):
    def fields(**properties):
        return {"type": "object", "properties": properties}

    size, group = {"type": "integer", "description": "old words"}, state.group
    users = (
        o.widget(group, "coloured", {"colour": "red"}),
        o.widget(group, "early", version="v1beta1"),
        o.widget(group, "w"),
    )
    before = o.crd(group, spec=fields(size=size, colour={"type": "string"}), versions=("v1", "v1beta1"))
    state.committed(before, *users, o.service("web"))
    after = o.crd(group, spec=fields(size=size | {"description": "new words"}, shade={"type": "string"}))
    state.set(after, users[0], users[2], o.service("web", {"type": "LoadBalancer"}))
    (message,) = messages(state.review(), "CrdBreaking")
    assert f"spec.colour is removed, which concerns Widget.{group}/{state.name}/coloured;" in message
    assert "v1beta1 is no longer served" in message and "/w" not in message
    comment = state.review(output="markdown").out
    assert "new words" not in comment and comment.index("+ LoadBalancer") < comment.index("#### CRDs")
    assert "adds `spec.shade`; removes `v1beta1`, `spec.colour`; rewords 1 description" in comment


def balancer(name="web", **spec):
    return o.service(name, {"type": "LoadBalancer", **spec})


def ingress(host):
    return o.manifest("networking.k8s.io/v1", "Ingress", "web", spec={"rules": [{"host": host}]})


@pytest.mark.parametrize(
    ("old", "new", "gain"),
    [
        (o.service("web", {"type": "NodePort"}), balancer(), "port 80 through a load balancer"),
        (balancer(loadBalancerSourceRanges=["10.0.0.0/8"]), balancer(), "port 80 through a load balancer"),
        (balancer(), o.service("web", {"type": "NodePort"}), None),
        (balancer(), balancer("renamed"), None),
        (ingress("a.example.com"), ingress("b.example.com"), "at b.example.com"),
        (o.deployment("web"), o.deployment("web", pod={"hostNetwork": True}), "the host's network"),
        (
            o.deployment("web"),
            o.deployment("web", container={"securityContext": {"privileged": True}}),
            "a privileged container",
        ),
        (o.deployment("web", pod={"hostPID": True}), o.deployment("web", {"replicas": 2}, pod={"hostPID": True}), None),
    ],
)
def test_what_becomes_exposed(state, old, new, gain):
    state.committed(old)
    state.set(new)
    assert [message.partition(": ")[2] for message in messages(state.review(), "Exposed")] == [gain] * bool(gain)


@pytest.mark.parametrize(
    ("beside", "path", "tool"),
    [
        ("helmfile.yaml", "settings/default.env", "helmfile"),
        ("web/fleet.yaml", "web/fleet.yaml", "Fleet"),
        ("jsonnetfile.json", "environments/prod/spec.json", "Tanka"),
        ("cdk8s.yaml", "main.ts", "cdk8s"),
        ("README.md", "config/versions.toml", ""),
        ("helmfile.yaml", "scripts/release.sh", None),
        ("README.md", "terraform/main.tf", None),
        ("README.md", ".gitlab-ci.yml", None),
        ("README.md", "docs/diagram.png", None),
    ],
)
def test_a_file_has_no_effect_only_if_that_is_known(state, beside, path, tool):
    state.write(beside, '{"a": 1}')
    state.write(path, '{"tag": 1}')
    state.committed(o.config_map("a"))
    state.write(path, '{"tag": 2}')
    review = state.review(code=int(tool is not None)).json
    (file,) = review["files"]
    expected = ("none", "no-effect", None) if tool is None else ("incomplete", "not-read", tool or None)
    assert (review["verdict"], file["status"], file.get("tool")) == expected


def test_folders_that_define_the_same_objects_are_reviewed_apart(state):
    for site in ("north", "south", "west"):
        state.write(f"sites/{site}/a.yaml", o.numbered(1))
    state.commit()
    for n, site in enumerate(("north", "south"), 2):
        state.write(f"sites/{site}/a.yaml", o.numbered(n))
    review = state.review()
    assert sorted(change["fields"][0]["new"] for change in review.json["changes"]) == ["2", "3"]
    assert review.warnings("Unchecked")


def test_apps_that_were_broken_already_do_not_stop_a_review(state):
    for n, name in enumerate(("one", "two")):
        state.write(f"apps/{name}/a.yaml", o.numbered(n))
    state.chart("apps/failing", {"a.yaml": '{{ fail "no" }}'})
    state.write("apps/web/b.yaml", o.numbered(1, "b"))
    state.committed(*map(o.app, ("one", "two", "failing", "web")))
    state.write("apps/web/b.yaml", o.numbered(2, "b"))
    review = state.review()
    assert review.actions == {state.id("ConfigMap", "b"): "update"} and review.json["verdict"] == "attention"
    state.write("apps/one/a.yaml", o.numbered(7))
    assert state.review(code=2).json["verdict"] == "broken"


@pytest.mark.parametrize(
    ("field", "reason"), [("tidalPolicy", "Unchecked"), ("hostNetwrk", "InvalidField"), ("image", "InvalidField")]
)
def test_a_field_that_may_be_newer_than_our_schemas_is_not_called_invalid(state, field, reason):
    state.committed(o.deployment("web"))
    state.set(o.deployment("web", pod={field: "x"}))
    assert [warning["reason"] for warning in state.review().json["warnings"]] == [reason]


def test_a_variable_that_changes_its_spelling_is_named(state):
    state.write("apps/web/a.yaml", o.widget("example.com", "w", {"branch": "${BRANCH}", "size": "${SIZE}"}))
    state.set(o.app("web", postBuild={"substitute": {"BRANCH": "010", "SIZE": "3"}}))
    warnings = run("render", state.path, code=0).err
    assert "BRANCH" in warnings and "SIZE" not in warnings


def test_an_artifact_that_is_pushed_from_a_subfolder_is_followed(state):
    apps = f.kustomization(
        "apps", "./apps", targetNamespace="shop", sourceRef={"kind": "OCIRepository", "name": "flux-system"}
    )
    state.write("deploy/clusters/prod/apps.yaml", apps)
    state.write("deploy/apps/a.yaml", o.numbered(1))
    state.commit()
    state.write("deploy/apps/a.yaml", o.numbered(2))
    review = state.review()
    assert review.actions == {"ConfigMap/shop/a": "update"} and not review.json["warnings"]


def test_nothing_is_unreferenced_if_the_applications_live_elsewhere(state):
    state.write("bootstrap/root.yaml", f.application("root", {"repoURL": "https://git.invalid/other.git", "path": "x"}))
    state.kustomization("web", resources=["a.yaml"])
    state.write("web/a.yaml", o.numbered(1))
    state.commit()
    state.write("web/a.yaml", o.numbered(2))
    review = state.review("--offline")
    assert review.actions and not review.warnings("Unreferenced")


@pytest.mark.parametrize(("needed", "fault"), [("db", None), ("bd", "it depends on"), ("api", "cycle")])
def test_a_dependency_that_could_never_be_met_is_named(state, needed, fault):
    def declare(**web):
        after = {"dependsOn": [{"name": "web"}]}
        specs = {"db": {}, "web": web, "api": after, "stuck": {"dependsOn": [{"name": "gone"}]}}
        state.write("clusters/prod/all.yaml", *(f.kustomization(name, name, **spec) for name, spec in specs.items()))

    f.bootstrap(state)
    for name in ("db", "web", "api", "stuck"):
        state.write(f"{name}/a.yaml", o.config_map(name))
    declare()
    state.commit()
    declare(dependsOn=[{"name": needed}])
    found = messages(state.review(), "DanglingReference")
    assert bool(found) == bool(fault) and all(fault in message and "gone" not in message for message in found)


@pytest.mark.parametrize(
    ("old", "new", "is_routine"),
    [
        ("web:1.2.3-alpine3.19", "web:1.2.4-alpine3.20", True),
        ("web:1.2.3-debian-12-r9", "web:1.2.4-debian-12-r0", True),
        ("web:1.2.3-ls99", "web:1.2.3-ls100", True),
        ("web:1.2.3-g1a2b3c4", "web:1.2.4-g0f9e8d7", True),
        ("web:1.3.0-rc.1", "web:1.3.0", True),
        ("host:5000/web:1.2", f"host:5000/web:1.2@sha256:{'a' * 64}", True),
        (f"web:1.2@sha256:{'a' * 64}", f"web:1.2@sha256:{'b' * 64}", True),
        (f"web@sha256:{'a' * 64}", f"web@sha256:{'b' * 64}", False),
        (f"web:1.2@sha256:{'a' * 64}", "web:1.2", False),
        ("web:1.2.3-pg15", "web:1.2.3-pg16", False),
        ("web:1.2.3-debian-11-r9", "web:1.2.4-debian-12-r0", False),
        ("web:1.2.3-r9", "web:1.2.3-r1", False),
        ("web:1.2.3-alpine", "web:1.2.4-debug", False),
        ("web:1.2.3", "web:1.2.4-${TAG}", False),
    ],
)
def test_which_image_bumps_are_routine(old, new, is_routine):
    assert (image_concern(old, new) == "") == is_routine


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"image": {"registry": "a.example", "tag": "1.0"}}, {"image": {"registry": "b.example", "tag": "1.0"}}),
        ({"image": {"tag": "1.0"}}, {"image": {"tag": "9.0"}}),
        ({"metadata": {"annotations": {"checksum": "true"}}}, {"metadata": {"annotations": {"checksum": "false"}}}),
    ],
)
def test_a_small_bump_does_not_cover_for_the_rest_of_its_object(state, old, new):
    state.committed(o.widget("example.com", "w", {"imageName": "pg:16.1", "more": old}))
    state.set(o.widget("example.com", "w", {"imageName": "pg:16.2", "more": old}))
    assert state.review().json["verdict"] == "routine"
    state.set(o.widget("example.com", "w", {"imageName": "pg:16.2", "more": new}))
    assert state.review().json["verdict"] == "attention"


def hook(name, when, **container):
    job = o.job("a", container={"image": "tool:{{ .Chart.Version }}", **container})
    return job | {"metadata": {"name": name, "annotations": {"helm.sh/hook": when}}}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ([hook("a", "pre-delete")], [hook("a", "pre-delete")], None),
        ([hook("a-0", "post-install")], [hook("a-1", "post-install")], None),
        ([], [hook("a", "test")], None),
        ([hook("a", "pre-upgrade")], [], "the pre-upgrade hook Job/a is removed"),
        ([], [hook("a", "post-install")], "the post-install hook Job/a is new"),
        ([hook("a", "pre-delete")], [hook("a", "pre-delete", command=["wipe"])], "].command"),
        ([], [hook("a", "pre-rollback")], "the template of this pre-rollback hook changes"),
    ],
)
def test_a_hook_that_does_not_run_now_is_compared_too(bump, old, new, said):
    review = bump(templates(WEB, *old), templates(WEB, *new))
    assert review.json["verdict"] == ("attention" if said else "routine")
    assert [said in message for message in messages(review, "HookChanged")] == [True] * bool(said)


@pytest.mark.parametrize("setting", [{"suspend": True}, {"helm": {"skipHooks": True}}, {"approval": "manual"}])
def test_a_setting_that_no_object_shows_needs_attention(state, setting):
    state.chart("apps/web", {"a.yaml": o.config_map("a")})
    state.committed(o.app("web"))
    state.set(o.app("web", **setting))
    review = state.review("--fail-on", "attention")
    assert next(iter(setting)) in messages(review, "SettingsChanged")[0]


def test_dropped_values_of_a_wrapper_and_of_parameters_are_found_where_they_are_in_force(state):
    def subchart(version, *read):
        data = {name: f".Values.{name}" for name in read}
        state.chart("apps/web/charts/db", {"db.yaml": o.templated("db", **data)}, version=version)

    state.chart("apps/web", {})
    state.write("apps/web/values.yaml", "db:\n  a: one\n  b: overridden\n  c: kept\n")
    subchart("1.0.0", "a", "b", "c")
    state.committed(o.app("web", helm={"parameters": [{"name": "db.b", "value": "two"}]}))
    subchart("1.1.0", "c")
    line = (state.path / "app.yaml").read_text().partition("value: two")[0].count("\n") + 1
    assert {each["message"]: each["source"] for each in state.review().warnings("ValueDropped")} == {
        "db.a is set for web, and db 1.1.0 no longer reads it": "apps/web/values.yaml:2",
        "db.b is set for web, and db 1.1.0 no longer reads it": f"app.yaml:{line}",
    }


@pytest.mark.parametrize("file", ["apps/docs/values.yaml", "apps/license-server.yaml", ".values.yaml"])
def test_values_with_the_name_of_a_document_are_not_taken_for_one(state, file):
    state.write("helmfile.yaml", {"releases": [{"name": "web", "chart": "a/web", "values": [file]}]})
    state.write(file, "replicas: 1\n")
    state.committed(o.config_map("a"))
    state.write(file, "replicas: 0\n")
    assert state.review().json["verdict"] == "incomplete"


def test_a_rollback_hook_may_change_through_a_helper(bump):
    def chart(word):
        job = hook("a", "pre-rollback", command=["{{ include `word` . }}"])
        return templates(WEB, job) | {"templates/_helpers.tpl": f"{{{{ define `word` }}}}{word}{{{{ end }}}}"}

    review = bump(chart("echo"), chart("wipe"))
    assert review.json["verdict"] == "attention" and "templates/_helpers.tpl" in messages(review, "HookChanged")[0]


@pytest.mark.parametrize(
    "parameter", [{"name": "old[0]", "value": "x"}, {"name": "old", "value": "{a,b", "literal": True}]
)
def test_any_kind_of_parameter_may_be_dropped(state, parameter):
    state.chart("apps/web", {"a.yaml": o.templated("a", key=".Values.old")})
    state.committed(o.app("web", helm={"parameters": [parameter]}))
    state.chart("apps/web", {"a.yaml": o.templated("a", key=".Chart.Name")})
    (message,) = messages(state.review(), "ValueDropped")
    assert message.startswith("old is set for web")
