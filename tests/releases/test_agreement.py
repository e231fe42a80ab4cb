"""Charts built from parts go through the same life with Helm in one namespace, and with gitops in another.

TEST_CHARTS sets the number of seeds.
"""

import base64
import json
import os
import random
import re

import pytest

from tests.support import effort, programs
from tests.support import objects as o
from tests.support import releases as r

KINDS = ("ConfigMap", "Secret", "Deployment.apps", "Job.batch")
# Every random value of a part is 17 characters long, so that it can be recognised.
RANDOM = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{17}(?![A-Za-z0-9])")
DIGEST = re.compile(r"[0-9a-f]{64}")
KEPT = r.kept_by_lookup("kept").replace("randAlphaNum 20", "randAlphaNum 17")


def optional(value, text):
    return f"{{{{ if .Values.{value} }}}}\n{text}\n{{{{ end }}}}"


def deployment(name, **annotations):
    manifest = o.deployment(name)
    manifest["spec"]["template"]["metadata"]["annotations"] = {key: key.upper() for key in annotations}
    text = json.dumps(manifest, indent=1)
    for key, action in annotations.items():
        text = text.replace(key.upper(), f"{{{{ {action} }}}}")
    return text


PARTS = {
    "flags": o.templated("flags", a=".Release.IsInstall", b=".Release.IsUpgrade", c=".Release.Revision"),
    "plain": o.templated("plain", text=".Values.text"),
    "extra": optional("extra", o.templated("extra", text=".Values.text")),
    "foreign": o.templated("copy", text='(lookup "v1" "ConfigMap" .Release.Namespace "upstream").data.text'),
    "kept": KEPT
    + r.secret("kept", password="$password", url='printf "db://shop:%s@%s" $password .Values.text')
    + optional("extra", "---\n" + r.secret("binding", password="$password")),
    "fresh": "{{ $p := randAlphaNum 17 }}"
    + r.secret("fresh", password="$p", ini='printf "key = %s\\ntext = %s" (randAlphaNum 17) .Values.text')
    + "---\n"
    + o.templated("derived", sum="sha256sum $p", copy="$p"),
    "summed": deployment("summed", sum='include "conf" . | sha256sum | trunc 40')
    + '{{ define "conf" }}{{ .Values.text }}{{ end }}',
    "rolled": deployment("rolled", roll="randAlphaNum 17"),
    "files": o.templated("files", own='.Files.Get "files/a.txt"', given="tpl .Values.template ."),
    "job": json.dumps(r.plain_job("migrate-{{ .Release.Revision }}")),
    "before": json.dumps(r.hook_job("before", "pre-install,pre-upgrade", 1)),
    "early": json.dumps(r.hook_job("zero", "pre-install,post-upgrade", -1)),
    "mixed": json.dumps(r.hook_job("mixed", "post-install,pre-upgrade", 1)),
    "twice": json.dumps(r.hook_job("twice", "pre-upgrade,post-upgrade,post-delete", 1)),
    "farewell": json.dumps(r.hook_job("farewell", "pre-delete")),
}
SUBCHART = {"a.yaml": o.templated("sub", text=".Values.global.text", revision=".Release.Revision")}


def snapshot(space):
    """The objects, with each random value named by the order in which it first appears."""
    objects = {}
    for kind in KINDS:
        for live in space.kube.list(kind, space.name):
            meta = live["metadata"]
            notes = {key: text for key, text in meta.get("annotations", {}).items() if "helm.sh/" in key}
            if "helm.sh/hook" in notes or meta["name"].startswith(("sh.helm.", "kube-root")):
                continue
            data = live.get("data", {})
            data = {key: base64.b64decode(text).decode() for key, text in data.items()} if kind == "Secret" else data
            pod = live.get("spec", {}).get("template", {}).get("metadata", {}).get("annotations")
            labels = meta.get("labels", {}).get("app.kubernetes.io/managed-by")
            objects[f"{kind}/{meta['name']}"] = [data, pod, notes, labels]
    text = json.dumps(objects, sort_keys=True).replace(f'"{space.name}"', '"NAMESPACE"')
    values = list(dict.fromkeys(RANDOM.findall(text.replace("\\n", " "))))
    for number, value in enumerate(values):
        text = text.replace(value, f"RANDOM-{number}").replace(r.sha256(value), f"SUM-OF-{number}")
    assert not DIGEST.search(text), "a checksum is of a value that no object has"
    return json.loads(text)


@pytest.mark.parametrize("seed", range(effort.times(2)))
def test_the_live_objects_and_the_hooks_agree_with_helm(workspaces, monkeypatch, seed):
    monkeypatch.setenv("PATH", f"{programs.helm_folder(3 + seed % 2)}{os.pathsep}{os.environ['PATH']}")
    rng, theirs, ours = random.Random(seed), workspaces("cluster"), workspaces("cluster")
    parts, has_subchart = set(rng.sample(sorted(PARTS), 9)) | {"plain"}, rng.random() < 0.5
    adopted_at, passwords = rng.choice([0, 1, 2]), {}
    for space in (theirs, ours):
        space.kube.create(o.config_map("upstream", {"text": "first"}, namespace=space.name))

    with r.jobs_ending(ours.kube, theirs.name, ours.name) as ended:

        def hooks_of(space):
            return [name for namespace, name in ended if namespace == space.name and not name.startswith("migrate")]

        for step in range(4):
            parts ^= set(rng.sample(sorted(PARTS.keys() - {"plain"}), 2 * bool(step)))
            values = {"text": f"text-{step}", "extra": rng.random() < 0.5, "global": {"text": f"global-{step}"}}
            values["template"] = '{{ .Files.Get "WELCOME.md" }} {{ .Release.Name }}'
            for space in (theirs, ours):
                space.kube.patch(space.id("ConfigMap", "upstream"), {"data": {"text": f"upstream-{step // 2}"}})
                chart = space.chart(
                    "apps/web", {f"{name}.yaml": PARTS[name] if name in parts else "" for name in PARTS}
                )
                space.write("apps/web/files/a.txt", "a file")
                space.write("apps/web/WELCOME.md", "welcome")
                if has_subchart:
                    space.chart("apps/web/charts/sub", SUBCHART)
                space.set(o.app("web", values=values))
                if space is theirs or step < adopted_at:
                    r.helm(space, "upgrade", "--install", "web", chart, "-f", space.write(".values.yaml", values))
            if step >= adopted_at:
                ours.apply("--adopt")
                ours.diff(code=0)
                for name in {"kept", "fresh"} & parts:
                    password = r.secret_data(ours, name)["password"]
                    assert passwords.setdefault(name, password) == password
                passwords = {name: password for name, password in passwords.items() if name in parts}
            assert snapshot(ours) == snapshot(theirs), f"step {step} with {sorted(parts)}"
            assert (hooks_of(ours), r.history(ours, "web")) == (hooks_of(theirs), r.history(theirs, "web"))

        r.helm(theirs, "uninstall", "web")
        ours.run("destroy", code=0)
        assert (snapshot(ours), hooks_of(ours)) == (snapshot(theirs), hooks_of(theirs))
        assert r.release_secrets(ours) == set()
