"""A review builds only what a change may affect, and says the same as one that builds everything."""

import base64
import random
import subprocess
import sys
from collections import Counter

import pytest
import yaml

from gitops.apps import renderer
from gitops.core import processes
from gitops.options import Options
from gitops.project.cluster_ref import HOME
from gitops.project.loader import open_project
from gitops.readers.entry_point import expand_home
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.render import root_inputs
from gitops.sources.build_context import Memo
from gitops.sources.tree_index import tree_index
from tests.support import compat as f
from tests.support import effort
from tests.support import objects as o
from tests.support.full_review import building_everything, comparable
from tests.support.workspace import COMMAND, Folder, run

NAMES, NAMESPACES, CLUSTERS = ("red", "green", "blue"), ("shop", "bank", "mail", "default"), ("dev", "stage", "prod")
GROUP, RBAC = "example.com", "rbac.authorization.k8s.io/v1"
OWN = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}


def review(repo, *flags):
    return run("diff", repo.path, "--base", "main", "--offline", "-o", "json", *flags)


def checked_review(repo, *flags):
    fast = review(repo, *flags)
    with building_everything():
        full = review(repo, *flags)
    assert yaml.safe_dump(comparable(fast.json)).splitlines() == yaml.safe_dump(comparable(full.json)).splitlines()
    return fast


def counting_runs(call):
    before = processes.started.copy()
    result = call()
    return result, +Counter({name: processes.started[name] - before[name] for name in ("kustomize", "helm")})


def release(name, chart="web", **spec):
    spec = {"interval": "1m", "chart": {"spec": {"chart": f"./charts/{chart}", "sourceRef": OWN}}, **spec}
    return o.manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, spec=spec)


class RandomRepository:
    """Apps whose objects draw their names from a few, so that they often refer to each other or collide."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.objects = {f"app{number}": {} for number in range(7)}
        self.layouts = {app: self._layout() for app in self.objects}
        self.placed = {cluster: set(self.random.sample(sorted(self.objects), 5)) for cluster in CLUSTERS}
        self.chart_version = 1
        for app in self.objects:
            for _ in range(3):
                self._add(app)

    def _layout(self):
        choice = self.random.choice
        return {
            "namespace": choice(NAMESPACES),
            "set by": choice(["kustomization", "kustomization", "target", "objects", "variable", "listing"]),
            "names": choice(["plain", "plain", "plain", "variables", "escapes", "prefix"]),
            "overlays": choice([False, True]),
        }

    def _object(self):
        choice = self.random.choice
        name, other, size = choice(NAMES), choice(NAMES), choice([1, 2, 3])
        backend = {"name": other, "namespace": choice(NAMESPACES), "port": 80}
        subjects = [{"kind": "User", "name": choice(NAMES)}]
        values = yaml.safe_dump({"size": size})
        return choice(
            [
                o.config_map(name, {"values.yaml": values}),
                o.config_map(name, {"values.yaml": values}),
                o.secret(name, {"key": f"password-{size}"}),
                o.deployment(name, {"replicas": size}, o.reads(other), app=choice(NAMES)),
                o.deployment(name, {"replicas": 1}, {"envFrom": [{"secretRef": {"name": other}}]}),
                o.service(name, {"selector": {"app": other}, "ports": [{"port": 80 * size}]}),
                o.claim(name, {"storageClassName": other}),
                o.manifest("storage.k8s.io/v1", "StorageClass", name, provisioner=f"disk-{size}"),
                o.manifest(
                    "gateway.networking.k8s.io/v1", "HTTPRoute", name, spec={"rules": [{"backendRefs": [backend]}]}
                ),
                o.namespace(choice(NAMESPACES[:3])),
                o.crd(GROUP, spec={"type": "object", "properties": {"size": {"type": "integer", "maximum": size}}}),
                o.widget(GROUP, name, {"size": size}),
                o.manifest(
                    RBAC, "ClusterRole", name, rules=[{"apiGroups": [""], "resources": [other], "verbs": ["get"]}]
                ),
                o.manifest(
                    RBAC, "RoleBinding", name, subjects=subjects, roleRef={"kind": "ClusterRole", "name": other}
                ),
                release(name, values={"size": size, "reads": other}),
                release(name, valuesFrom=[{"kind": "ConfigMap", "name": other, "optional": size > 1}]),
                release(name, "db", dependsOn=[{"name": other, "namespace": choice(NAMESPACES)}]),
            ]
        )

    def _add(self, app):
        manifest = self._object()
        self.objects[app][manifest["kind"], manifest["metadata"]["name"]] = manifest

    def edit(self):
        choice = self.random.choice
        app = choice(sorted(self.objects))
        objects, action = self.objects[app], choice(["add", "add", "edit", "edit", "edit", "remove", "remove", "other"])
        key = choice(sorted(objects))
        if action == "edit":
            others = (self._object() for _ in range(500))
            same = (each for each in others if (each["kind"], each["metadata"]["name"]) == key and each != objects[key])
            objects[key] = next(same, objects[key])
        elif action == "remove" and len(objects) > 1:
            del objects[key]
        elif action != "other":
            self._add(app)
        elif (what := choice(["chart", "placement", "layout"])) == "chart":
            self.chart_version += 1
        elif what == "placement":
            self.placed[choice(CLUSTERS)] ^= {app}
        else:
            self.layouts[app] = self._layout()

    def write(self):
        folder = self.folder
        for file in [*folder.path.glob("apps/**/*.yaml"), *folder.path.glob("clusters/**/*.yaml")]:
            file.unlink()
        workload = o.deployment("NAME", {"replicas": "SIZE"}, o.reads("READS"))
        template = yaml.safe_dump(workload).replace("NAME", "{{ .Release.Name }}-web")
        template = template.replace("SIZE", "{{ .Values.size }}").replace("READS", "{{ .Values.reads }}")
        folder.chart("charts/web", {"web.yaml": template}, {"size": self.chart_version, "reads": "red"})
        folder.chart("charts/db", {"db.yaml": o.templated("{{ .Release.Name }}-db", release=".Release.Name")})
        specs = {app: self._write_app(app, self.layouts[app]) for app in self.objects}
        for cluster, apps in self.placed.items():
            variables = {"substitute": {"ENV": cluster}}
            root = f.kustomization("flux-system", f"./clusters/{cluster}", postBuild=variables)
            deployers = (f.kustomization(app, **specs[app]) for app in sorted(apps))
            folder.write(f"clusters/{cluster}/all.yaml", root, *deployers)

    def _write_app(self, app, layout):
        namespace, way, base = layout["namespace"], layout["set by"], f"apps/{app}/base"
        variables = {"NS": namespace, "R": "r", "ED": "ed"}
        files = []
        for (kind, name), manifest in self.objects[app].items():
            is_scoped = kind not in ("Namespace", "StorageClass", "ClusterRole", "CustomResourceDefinition")
            own = {"objects": namespace, "listing": namespace, "variable": "${NS}"}.get(way) if is_scoped else None
            meta = manifest["metadata"] | ({"namespace": own} if own not in (None, "default") else {})
            text = yaml.safe_dump(manifest | {"metadata": meta})
            spelling = {"variables": "${R}${ED}", "escapes": r'"r\x65d"'}.get(layout["names"], "red")
            files.append(self.folder.write(f"{base}/{kind}-{name}.yaml", text.replace(" red\n", f" {spelling}\n")).name)
        settings = {"namespace": namespace} if way == "kustomization" else {}
        settings |= {"namePrefix": "x"} if layout["names"] == "prefix" else {}
        has_overlays = layout["overlays"] and way != "listing"
        if way != "listing":
            self.folder.kustomization(base, resources=files, **settings)
        for cluster in CLUSTERS if has_overlays else ():
            self.folder.kustomization(f"apps/{app}/{cluster}/overlay", resources=["../../base"])
        spec = {"path": f"./apps/{app}/${{ENV}}/overlay" if has_overlays else f"./{base}"}
        spec |= {"targetNamespace": namespace} if way == "target" else {}
        return spec | {"postBuild": {"substitute": variables}}


@pytest.mark.parametrize("seed", range(effort.times(3)))
def test_a_random_change_is_reviewed_as_if_everything_were_built(folder, seed):
    repository, verdicts = RandomRepository(folder, seed), set()
    repository.write()
    for number in range(6):
        folder.commit()
        repository.edit()
        repository.write()
        if number % 3:
            verdicts.add(checked_review(folder).json["verdict"])
        else:
            folder.git("checkout", "-qb", "change")
            folder.commit()
            verdicts.add(checked_review(folder, "--ref", "change").json["verdict"])
            folder.git("branch", "-M", "change", "main")
    assert verdicts != {"none"}


@pytest.fixture
def fleet(folder):
    """Each of three clusters has an overlay of each of six apps, which its variable chooses."""
    apps = [f"app{number}" for number in range(6)]
    for app in apps:
        folder.write(f"apps/{app}/base/objects.yaml", o.deployment("web", {"replicas": 1}))
        folder.kustomization(f"apps/{app}/base", resources=["objects.yaml"])
        for cluster in CLUSTERS:
            folder.kustomization(f"apps/{app}/{cluster}/overlay", resources=["../../base"], namespace=app)
    folder.write("shared/apps.yaml", *(f.kustomization(app, f"./apps/{app}/${{ENV}}/overlay") for app in apps))
    for cluster in CLUSTERS:
        root = f.kustomization("flux-system", f"./clusters/{cluster}", postBuild={"substitute": {"ENV": cluster}})
        folder.write(f"clusters/{cluster}/root.yaml", root)
        folder.kustomization(f"clusters/{cluster}", resources=["root.yaml", "../../shared/apps.yaml"])
    folder.commit()
    return folder


def scale(fleet, app="app0", cluster="prod"):
    replicas = [{"name": "web", "count": 3}]
    fleet.kustomization(f"apps/{app}/{cluster}/overlay", resources=["../../base"], namespace=app, replicas=replicas)


def test_only_the_changed_app_and_its_cluster_are_built(fleet):
    scale(fleet)
    ran, runs = counting_runs(lambda: review(fleet))
    assert ran.actions == {"Deployment.apps/app0/web": "update"}
    assert runs == {"kustomize": 3}
    assert counting_runs(lambda: review(fleet))[1] == {}


def test_a_document_builds_nothing(fleet):
    fleet.write("README.md", "Hello")
    ran, runs = counting_runs(lambda: review(fleet))
    assert (ran.json["verdict"], runs) == ("none", {})


def test_an_unchanged_folder_is_not_read_when_the_cache_is_warm(fleet, monkeypatch):
    scale(fleet)
    monkeypatch.setattr("gitops.sources.tree_index._WORTH_SAVING", 1)
    monkeypatch.setattr(tree_index, "_entries", {})
    first, read, original = review(fleet), [], root_inputs._read_overlay
    monkeypatch.setattr(tree_index, "_entries", {})
    monkeypatch.setattr(root_inputs, "_read_overlay", lambda *given: read.append(given[1]) or original(*given))
    assert review(fleet).json == first.json
    assert set(read) == {"apps/app0/prod/overlay"}


def test_the_index_sees_an_edit_to_a_base_or_behind_a_link(fleet):
    fleet.write("elsewhere/one.yaml", o.config_map("one"))
    (fleet.path / "apps/app1/base/linked.yaml").symlink_to("../../../elsewhere/one.yaml")
    fleet.kustomization("apps/app1/base", resources=["objects.yaml", "linked.yaml"])
    fleet.commit()
    review(fleet)
    fleet.write("extra/two.yaml", o.config_map("two"))
    fleet.kustomization("apps/app0/base", resources=["objects.yaml", "../../../extra/two.yaml"])
    fleet.commit()
    fleet.write("extra/two.yaml", o.config_map("two", {"new": "key"}))
    fleet.write("elsewhere/one.yaml", o.config_map("one", {"new": "key"}))
    assert checked_review(fleet).actions == {"ConfigMap/app0/two": "update", "ConfigMap/app1/one": "update"}


PATH = "./apps/app0/prod/overlay"
TARGET = {"kind": "Kustomization", "name": "app1"}
MOVE = [{"op": "replace", "path": "/spec/path", "value": PATH}]
DETOURS = {
    "a JSON patch": {"patches": [{"target": TARGET, "patch": yaml.safe_dump(MOVE)}]},
    "a merge patch": {"patches": [{"patch": yaml.safe_dump(f.kustomization("app1", PATH))}]},
    "a patched variable": {
        "patches": [
            {
                "target": {"kind": "Kustomization", "name": "flux-system"},
                "patch": '[{"op": "add", "path": "/spec/postBuild/substitute/ENV", "value": "prod"}]',
            }
        ]
    },
    "a replacement": {
        "configMapGenerator": [{"name": "settings", "literals": ["env=prod"]}],
        "replacements": [
            {
                "source": {"kind": "ConfigMap", "fieldPath": "data.env"},
                "targets": [
                    {
                        "select": {"kind": "Kustomization", "name": "app0"},
                        "fieldPaths": ["spec.path"],
                        "options": {"delimiter": "/", "index": 3},
                    }
                ],
            }
        ],
    },
}


@pytest.mark.parametrize("detour", DETOURS)
def test_a_cluster_that_reaches_the_file_by_a_detour_is_compared(fleet, detour):
    fleet.kustomization("clusters/dev", resources=["root.yaml", "../../shared/apps.yaml"], **DETOURS[detour])
    fleet.commit()
    scale(fleet)
    assert "clusters/dev" in checked_review(fleet).out


def test_a_cluster_whose_path_comes_from_a_config_map_is_compared(fleet):
    root = f.kustomization(
        "flux-system", "./clusters/dev", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "env"}]}
    )
    fleet.write("clusters/dev/root.yaml", root, o.config_map("env", {"ENV": "prod"}, namespace="flux-system"))
    fleet.commit()
    scale(fleet)
    assert "clusters/dev" in checked_review(fleet).out


def test_a_changed_chart_builds_only_the_apps_that_name_it(charted):
    charted.commit()
    charted.write("charts/web/values.yaml", {"size": 2})
    ran, runs = counting_runs(lambda: review(charted))
    assert ran.actions == {"ConfigMap/app2/settings": "update"}
    assert runs == {"kustomize": 4, "helm": 2}


def test_a_warm_review_imports_no_library_for_fetching_or_deploying(fleet):
    scale(fleet)
    review(fleet)
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "diff", fleet.path, "--base", "main"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1 and "yaml" in imported
    assert imported.isdisjoint({"git", "urllib3", "ssl", "boto3", "deepdiff", "watchdog", "gitops.targets.cluster"})


def test_a_watcher_renders_only_the_app_that_a_commit_changes(state, monkeypatch):
    f.bootstrap(state)
    for app in ("one", "two"):
        state.write(f"clusters/prod/{app}.yaml", f.kustomization(app, f"./apps/{app}", targetNamespace="shop"))
        state.write(f"apps/{app}/map.yaml", o.numbered(1, app))
    commits = [state.commit()]
    state.write("apps/one/map.yaml", o.numbered(2, "one"))
    commits.append(state.commit())
    rendered, original, memo = [], renderer.render_overlay, None
    monkeypatch.setattr(renderer, "render_overlay", lambda *given: rendered.append(given[1]) or original(*given))
    for commit in commits:
        rendered.clear()
        project = open_project(state.path, Options(ref=commit, entry_point="clusters/prod"))
        project.build.memo = memo = Memo(memo)
        apps = expand_home(project, builtin_kinds(), None, HOME, None).apps
    values = {
        manifest["metadata"]["name"]: manifest.get("data") for app in apps for manifest, _ in app.contents.documents
    }
    assert (rendered, values["one"], values["two"]) == (["apps/one"], {"v": "2"}, {"v": "1"})


@pytest.fixture
def charted(fleet):
    """One app on one cluster is a release of a chart of the repository."""
    fleet.chart("charts/web", {"map.yaml": o.templated("settings", size=".Values.size")}, {"size": 1})
    fleet.write("apps/app2/prod/overlay/release.yaml", release("web"))
    fleet.kustomization("apps/app2/prod/overlay", resources=["release.yaml"], namespace="app2")
    return fleet


def relink(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


@pytest.mark.parametrize("source", [".", "clusters/prod"])
def test_a_link_in_a_chart_gets_another_target(charted, source):
    for size in (1, 2):
        charted.write(f"charts/web/sizes/{size}.yaml", {"size": size})
    relink(charted.path / "charts/web/values.yaml", "sizes/1.yaml")
    charted.commit()
    relink(charted.path / "charts/web/values.yaml", "sizes/2.yaml")
    assert checked_review(Folder(charted.path / source)).actions == {"ConfigMap/app2/settings": "update"}


def test_a_link_moves_between_two_files_that_a_kustomization_reads_anyway(fleet):
    overlay = "apps/app0/prod/overlay"
    generators = [{"name": name, "envs": [f"{name}.env"]} for name in ("a", "b", "live")]
    fleet.kustomization(overlay, configMapGenerator=generators, generatorOptions={"disableNameSuffixHash": True})
    for name in "ab":
        fleet.write(f"{overlay}/{name}.env", f"key={name}\n")
    relink(fleet.path / overlay / "live.env", "a.env")
    fleet.commit()
    relink(fleet.path / overlay / "live.env", "b.env")
    assert checked_review(fleet).actions == {"ConfigMap/default/live": "update"}


def test_a_chart_that_loses_its_description_fails(charted):
    charted.commit()
    charted.remove("charts/web/Chart.yaml")
    ran = checked_review(charted)
    assert ran.actions == {} and "Chart.yaml: no such file" in ran.warnings("RenderFailed")[0]["message"]
    charted.commit()
    charted.write("charts/web/values.yaml", {"size": 2})
    assert checked_review(charted).json["verdict"] == "incomplete"


def test_a_chart_is_rendered_for_its_release_even_if_it_is_excluded(charted):
    charted.configure(exclude=["charts"])
    charted.commit()
    charted.write("charts/web/values.yaml", {"size": 2})
    assert checked_review(charted).actions == {"ConfigMap/app2/settings": "update"}


@pytest.mark.parametrize(
    "given",
    [
        o.config_map("given", {"values.yaml": "reads: shared"}),
        o.secret("given", {"values.yaml": "reads: shared"}),
        o.manifest("v1", "Secret", "given", data={"values.yaml": base64.b64encode(b"reads: shared").decode()}),
    ],
    ids=["ConfigMap", "stringData", "data"],
)
def test_a_chart_whose_values_from_another_object_name_a_removed_one_is_checked(charted, given):
    workload = yaml.safe_dump(o.deployment("user", container=o.reads("READS"))).replace("READS", "{{ .Values.reads }}")
    charted.chart("charts/web", {"user.yaml": workload})
    charted.write(
        "apps/app2/prod/overlay/release.yaml", release("web", valuesFrom=[{"kind": given["kind"], "name": "given"}])
    )
    for app, manifest in (("app3", given), ("app4", o.config_map("shared"))):
        charted.write(f"apps/{app}/prod/overlay/map.yaml", manifest)
        charted.kustomization(f"apps/{app}/prod/overlay", resources=["map.yaml"], namespace="app2")
    charted.commit()
    charted.write("apps/app4/prod/overlay/map.yaml", o.config_map("renamed"))
    assert [warning["id"] for warning in checked_review(charted).warnings("DanglingReference")] == [
        "Deployment.apps/app2/user"
    ]


def test_a_chart_that_only_an_unaffected_cluster_uses_at_the_base_gets_credentials(fleet, web, tmp_path, monkeypatch):
    def add_release(app, cluster, chart):
        overlay = f"apps/{app}/{cluster}/overlay"
        fleet.write(f"{overlay}/release.yaml", f.release(chart, chart))
        fleet.kustomization(overlay, resources=["release.yaml"])

    web.login = "me:pa55word"
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password pa55word\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    fleet.write("shared/source.yaml", f.serve(web, ("known", "1.0.0"), ("novel", "1.0.0")))
    for cluster in CLUSTERS:
        resources = ["root.yaml", "../../shared/apps.yaml", "../../shared/source.yaml"]
        fleet.kustomization(f"clusters/{cluster}", resources=resources)
    add_release("app1", "dev", "known")
    fleet.commit()
    add_release("app2", "prod", "known")
    add_release("app3", "prod", "novel")
    ran = f.review(fleet)
    assert ran.actions["ConfigMap/shop/known"] == "create" and list(f.not_expanded(ran)) == ["novel"]


def test_a_remote_resource_of_an_unchanged_app_is_searched_too(fleet, web):
    web.files["/user.yaml"] = yaml.safe_dump(
        o.deployment("user", container=o.reads("shared"), namespace="app0")
    ).encode()
    fleet.kustomization("apps/app1/prod/overlay", resources=[f"{web.url}/user.yaml"])
    fleet.write("apps/app0/prod/overlay/map.yaml", o.config_map("shared"))
    fleet.kustomization("apps/app0/prod/overlay", resources=["map.yaml"], namespace="app0")
    fleet.commit()
    fleet.write("apps/app0/prod/overlay/map.yaml", o.config_map("renamed"))
    warnings = f.review(fleet).warnings("DanglingReference")
    assert [warning["id"] for warning in warnings] == ["Deployment.apps/app0/user"]
