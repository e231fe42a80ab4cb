"""A marked value in each kind of secret input, through each transform and failure, reaches no output or stored file."""

import base64
import gzip
import html
import json
import random
from urllib.parse import quote, quote_plus

import pytest
import yaml

from gitops.core.masking import masked
from gitops.core.secret_text import hide_values
from tests.support import effort
from tests.support import objects as o
from tests.support.watching import Watching
from tests.support.workspace import run


def b64(text):
    return base64.b64encode(text.encode()).decode()


# What a template may do to a value, and the same in Python.
TRANSFORMS = {
    "toString": str,
    "upper": str.upper,
    "b64enc": b64,
    "b32enc": lambda text: base64.b32encode(text.encode()).decode(),
    "substr 2 11": lambda text: text[2:11],
    'replace "q" "z-"': lambda text: text.replace("q", "z-"),
    'splitList "" | reverse | join ""': lambda text: text[::-1],
}
PLACES = {
    "value": "{apiVersion: v1, kind: ConfigMap, metadata: {name: value}, data: {a: 'x-%s'}}",
    "key": "{apiVersion: v1, kind: ConfigMap, metadata: {name: key}, data: {'k%s': a}}",
    "secret key": "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {'k%s': a}}",
    "name": "{apiVersion: v1, kind: ConfigMap, metadata: {name: 'hook-%s'}}",
    "annotation": "{apiVersion: v1, kind: ServiceAccount, metadata: {name: s, annotations: {a: '%s'}}}",
}
FAILURES = [
    '{{ fail (print "bad " (.Values.token | TRANSFORM)) }}',
    '{{ if hasPrefix "quince" .Values.token }}{{ fail (.Values.token | TRANSFORM) }}{{ end }}',
    "a: *{{ .Values.token | TRANSFORM }}",
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {'{{ .Values.token | TRANSFORM }}': [1]}}",
]


def give(space, how, token, seal):
    """Returns the App's spec, and how a template reads the value."""
    if how == "sops":
        seal(space.write(".secrets/values.yaml", {"token": token}))
        return {"valuesFrom": [{"file": ".secrets/values.yaml"}]}, ".Values.token"
    space.kube.apply(o.secret("given", {"token": token}, namespace=space.name), "a-script")
    if how == "secretRef":
        return {"valuesFrom": [{"secretRef": "given"}]}, ".Values.token"
    return {}, '((lookup "v1" "Secret" .Release.Namespace "given").data.token | b64dec)'


def stored_text(space, cache):
    """The inventory has to hold an object's name, and so its entries are left out."""
    texts = [path.read_bytes().decode("latin-1") for path in cache.rglob("*") if path.is_file()]
    for stored in space.kube.list("ConfigMap", "gitops-system"):
        if stored["metadata"].get("labels", {}).get("gitops/project") == space.name:
            record = json.loads(gzip.decompress(base64.b64decode(stored["binaryData"]["record.json.gz"])))
            texts += [json.dumps(record | {"entries": None}), json.dumps(stored.get("data"))]
    return texts


@pytest.mark.parametrize("seed", range(effort.times(1)))
def test_nothing_leaks(cluster, seal, tmp_path, seed):
    rng, shown, forbidden = random.Random(seed), [], set()
    how = ("sops", "secretRef", "lookup")[seed % 3]
    transforms = {place: rng.choice(list(TRANSFORMS)) for place in PLACES}
    transforms["name"] = rng.choice([name for name in TRANSFORMS if not name.startswith(("upper", "b"))])

    def deploy(token, failure=""):
        spec, value = give(cluster, how, token, seal)
        actions = {place: f'{{{{ {value} | {name} | trimAll "=" }}}}' for place, name in transforms.items()}
        templates = {f"{index}.yaml": text % actions[place] for index, (place, text) in enumerate(PLACES.items())}
        cluster.chart("web", templates | {"failure.yaml": failure.replace(".Values.token", value)})
        cluster.committed(o.app("web", {"path": "web"}, **spec))
        forbidden.update(change(token).strip("=") for change in TRANSFORMS.values())

    for token in ("quince5527abcd", "quince8804wxyz"):
        deploy(token)
        shown += [cluster.diff(output=output) for output in ("text", "json", "markdown")]
        shown += [cluster.run("render", output="yaml", code=0), cluster.apply(output="text")]
        shown += [cluster.run(command, code=0) for command in ("status", "graph", "history")]
        assert f"hook-{TRANSFORMS[transforms['name']](token)}" in cluster.names("ConfigMap")
    with Watching(cluster, "--listen", "127.0.0.1:0") as watch:
        watch.until(lambda: b"hook-(hidden)" in watch.call("/api/graph?app=web").data)
        hidden_id = quote(cluster.id("ConfigMap", "hook-(hidden)"))
        answers = [watch.call(path) for path in ("/api/graph?app=web", "/api/history", f"/api/object?id={hidden_id}")]
        assert {answer.status for answer in answers} == {200}
        shown += [watch.events, *(answer.data for answer in answers)]
    for failure in FAILURES:
        deploy("quince8804wxyz", failure.replace("TRANSFORM", rng.choice(list(TRANSFORMS))))
        shown += [cluster.apply(code=1), cluster.run("render")]
    shown += stored_text(cluster, tmp_path / "cache")
    assert [(value, str(text)[:2000]) for text in shown for value in forbidden if value in str(text)] == []


def test_a_state_file_has_no_secret_key(state, seal):
    seal(state.write(".secrets/values.yaml", {"token": "quince5527"}))
    state.chart("web", {"a.yaml": PLACES["key"] % "{{ .Values.token }}"})
    state.set(o.app("web", {"path": "web"}, valuesFrom=[{"file": ".secrets/values.yaml"}]))
    state.apply()
    assert "quince" not in state.state.read_text()
    state.assert_in_sync()


def test_a_charts_own_words_stay_in_an_error_that_depends_on_a_secret(state, seal):
    seal(state.write(".secrets/values.yaml", {"token": "quince"}))
    state.chart("web", {"a.yaml": '{{ if lt (len .Values.token) 8 }}{{ fail "the token is too short" }}{{ end }}'})
    state.set(o.app("web", {"path": "web"}, valuesFrom=[{"file": ".secrets/values.yaml"}]))
    error = state.diff(code=2).json["errors"][0]["message"]
    assert "templates/a.yaml:1" in error and error.endswith("the token is too short")


PASSWORD = 'plum@tree/91 "x"<&>'
QUOTES = {
    "percent": quote(PASSWORD, safe=""),
    "percent twice": quote(quote(PASSWORD, safe="")),
    "form": quote_plus(PASSWORD),
    "json in json": json.dumps(json.dumps(PASSWORD))[3:-3],
    "html": html.escape(PASSWORD),
    "hex": PASSWORD.encode().hex(),
    "bytes": str(list(PASSWORD.encode())).replace(",", ""),
    **{f"basic {user}": b64(f"{user}:{PASSWORD}") for user in ("a", "ab", "abc")},
    "url part": "quince",
    "setting": "medlar",
    "cut short": "ghp_4fT9a1Bc",
}


@pytest.mark.parametrize("quoted", QUOTES.values(), ids=QUOTES)
def test_a_value_is_hidden_in_text_however_it_is_quoted(quoted):
    values = [PASSWORD, "postgres://app:quince@db/app", "port=1\ntoken=medlar\n", "ghp_4fT9a1BcD2eF3gH4"]
    assert (
        hide_values(f"postgres on port 1 refused {quoted}, twice", values)
        == "postgres on port 1 refused (hidden), twice"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            {"env": [{"name": "P", "value": "quince"}]},
            {"env": [{"name": "P", "valueFrom": {"secretKeyRef": {"name": "a", "key": "p"}}}]},
        ),
        ({"env": [{"name": "P", "value": "quince"}]}, {"envFrom": [{"secretRef": {"name": "a"}}]}),
        ({"args": ["--p=quince"]}, {"args": ["--p=$(P)"], "envFrom": [{"secretRef": {"name": "a"}}]}),
    ],
)
def test_a_value_that_moves_into_a_secret_outside_git_is_not_shown_as_the_old_one(both, before, after):
    both.set(o.deployment("web", container=before))
    both.apply()
    both.set(o.deployment("web", container=after | {"image": "app:2"}))
    shown = both.diff().out
    assert "quince" not in shown and "app:1" in shown


def test_a_value_that_moves_from_a_config_map_into_a_secret_is_not_shown(both):
    both.set(o.config_map("a", {"url": "db://app:quince5527@db"}))
    both.apply()
    both.set(o.config_map("a", {"url": "db://db"}), o.secret("a", {"password": "quince5527"}))
    assert both.diff().fields(both.id("ConfigMap", "a")) == {"data.url": ("db://app:(hidden)@db", "db://db")}


def test_what_a_resource_set_puts_into_a_secret_is_in_no_review(state):
    def version(number):
        secret = o.secret("login", {"a": "<< inputs.password >>", "b": f"medlar{number}"}, namespace="default")
        spec = {"inputsFrom": [{"name": "given"}], "inputs": [{"password": f"quince{number}", "size": number}]}
        api, given = "fluxcd.controlplane.io/v1", {"type": "Static", "defaultValues": {"password": f"sloe{number}"}}
        state.write(
            "clusters/prod/sets.yaml",
            o.manifest(
                api,
                "ResourceSet",
                "sets",
                namespace="default",
                spec=spec
                | {
                    "resourcesTemplate": yaml.dump(secret).replace(
                        "name: login", "name: login-<< inputs.provider.name >>"
                    )
                },
            ),
            o.manifest(api, "ResourceSetInputProvider", "given", namespace="default", spec=given),
        )

    version(5527)
    state.commit()
    version(8804)
    for output in ("markdown", "json", "text"):
        shown = state.review(output=output).out
        assert "login-given" in shown and "8804" in shown
        assert [word for word in ("quince", "medlar", "sloe") if word in shown] == []


def sealed_chart(space, seal, values, template):
    seal(space.write(".secrets/values.yaml", values))
    space.chart("web", {"a.yaml": template})
    space.set(o.app("web", {"path": "web"}, valuesFrom=[{"file": ".secrets/values.yaml"}]))


def test_a_secret_in_the_name_of_a_dependency_is_hidden(state, seal):
    notes = "{gitops/depends-on: 'ConfigMap/plain, Secret/login-{{ .Values.token | lower }}'}"
    template = f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, annotations: {notes}}}}}"
    sealed_chart(state, seal, {"token": "QUINCE5527"}, template)
    for shown in (state.diff(code=2).out, state.run("render", output="yaml").out):
        assert "quince" not in shown and "login-(hidden)" in shown and "plain" in shown


def test_a_hidden_name_can_be_given_as_it_is_shown(state, seal):
    sealed_chart(state, seal, {"token": "quince5527"}, PLACES["name"] % "{{ .Values.token }}")
    state.apply()
    assert "quince" not in run("why", "cm/hook-(hidden)", state.path, *state.flags, code=0).out


def test_a_number_that_a_schema_refuses_is_hidden(state, seal):
    sealed_chart(state, seal, {"pin": 73915528}, "")
    state.write("web/values.schema.json", '{"properties": {"pin": {"maximum": 9999}}}')
    shown = state.diff(code=2).out
    assert "pin" in shown and "3915528" not in shown


def test_a_value_that_is_not_utf_8_is_hidden_in_an_error(state, seal):
    seal(state.write("a.env", b"token=quince\xe4 medlar\n"))
    state.kustomization("", secretGenerator=[{"name": "a", "envs": ["a.env"]}])
    shown = state.diff(code=2).out
    assert "token" in shown and "quince" not in shown and "medlar" not in shown


def test_a_review_hides_a_key_that_moves_into_an_encrypted_secret(state, seal):
    state.committed(o.config_map("a", {"password": "quince5527", "size": "1"}))
    state.set(o.config_map("a", {"size": "2"}))
    seal(state.write("secret.yaml", o.secret("a", {"password": "quince5527"})), "--encrypted-regex", "^stringData$")
    shown = state.review().out
    assert "quince" not in shown and "data.size" in shown


@pytest.mark.parametrize(
    "spec",
    [
        {"patches": [{"target": {"kind": "Secret"}, "patch": "[{op: add, path: /stringData/a, value: quince}]"}]},
        {"resourcesTemplate": '<<- $t := "quince" >>\nkind: Secret\nstringData:\n  token: << $t >>\n'},
    ],
)
def test_a_value_on_its_way_into_a_secret_is_hidden_in_a_custom_resource(spec):
    shown = str(masked(o.manifest("example.com/v1", "Deployer", "a", spec=spec)))
    assert "quince" not in shown and "Secret" in shown
