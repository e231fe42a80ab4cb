import pytest

from tests.support import compat as f
from tests.support import objects as o

VERSION = "fluxcd.controlplane.io/v1"


def resource_set(**spec):
    return o.manifest(VERSION, "ResourceSet", "set", namespace="shop", spec=spec)


def provider(name, kind="Static", **values):
    made = o.manifest(
        VERSION, "ResourceSetInputProvider", name, namespace="shop", spec={"type": kind, "defaultValues": values}
    )
    made["metadata"]["labels"] = {"for": "set"}
    return made


def config_maps(folder, *objects):
    folder.write("clusters/prod/all.yaml", *objects)
    return {
        id.rpartition("/")[2]: made.get("data") for id, made in f.rendered(folder).items() if id.startswith("ConfigMap")
    }


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("<< inputs.team | upper >>", "RED & BLUE"),
        ("<< inputs.team | slugify >>", "red-and-blue"),
        ("<< slugify (repeat 9 inputs.team) | len >>-long", "63-long"),
        ('<< get inputs "absent" | default inputs.provider.namespace >>', "shop"),
        ("'{{ kept }} << inputs.sizes | len >>'", "{{ kept }} 2"),
        ("x<<- range inputs.sizes >>-<< . >><< inputs.provider.kind | trunc 1 >><< end >>", "x-1R-2R"),
        ("|<< inputs.sizes | toYaml | nindent 4 >>", "- 1\n- 2\n"),
        ("a<</* inputs.absent */>>b", "ab"),
    ],
)
def test_a_template_has_the_operators_functions(folder, template, expected):
    text = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  v: {template}\n"
    inputs = [{"team": "Red & Blue", "sizes": [1, 2]}]
    assert config_maps(folder, resource_set(inputs=inputs, resourcesTemplate=text)) == {"a": {"v": expected}}


def test_inputs_come_from_static_providers_and_may_be_permuted(folder):
    providers = provider("my-zones", zone="eu"), provider("sizes", size="big")
    by_label = [{"selector": {"matchLabels": {"for": "set"}}}]
    flat = resource_set(inputsFrom=by_label, resources=[o.config_map("<< inputs.provider.name >>")])
    assert config_maps(folder, flat, *providers).keys() == {"my-zones", "sizes"}
    name = "<< inputs.set.team >>-<< inputs.my_zones.zone >>"
    spec = {
        "inputs": [{"team": "a"}, {"team": "b"}],
        "inputsFrom": [{"name": "my-zones"}],
        "inputStrategy": {"name": "Permute"},
    }
    assert config_maps(
        folder, resource_set(**spec, steps=[{"resources": [o.config_map(name)]}]), *providers
    ).keys() == {"a-eu", "b-eu"}


def test_a_removed_input_shows_the_deletes_of_the_kustomization_that_it_made(folder):
    def write(*teams):
        made = f.kustomization("<< inputs.team >>", "./team", targetNamespace="<< inputs.team >>")
        folder.write(
            "clusters/prod/all.yaml", resource_set(inputs=[{"team": team} for team in teams], resources=[made])
        )

    f.bootstrap(folder)
    folder.write("team/data.yaml", o.claim("data"))
    write("red", "blue")
    f.propose(folder)
    write("red")
    assert [warning["id"] for warning in f.review(folder).warnings("Unguarded")] == ["PersistentVolumeClaim/blue/data"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"inputs": [{"team": "a"}], "resources": [o.config_map("<< inputs.taem >>")]}, "no inputs.taem"),
        ({"inputsFrom": [{"name": "pulls"}], "resources": [o.config_map("a")]}, "GitHubPullRequest"),
        ({"inputsFrom": [{"name": "absent"}], "resources": [o.config_map("a")]}, "absent is not in Git"),
    ],
)
def test_what_cannot_be_expanded_says_why(folder, spec, message):
    f.bootstrap(folder)
    f.propose(folder)
    folder.write("clusters/prod/all.yaml", resource_set(**spec), provider("pulls", "GitHubPullRequest"))
    assert message in f.not_expanded(f.review(folder))["set"]


def test_a_secret_that_is_substituted_into_an_input_stays_hidden(folder):
    f.bootstrap(folder)
    post = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    secret = o.secret("vars", {"KEY": "hunter2"}, namespace="flux-system")
    folder.write("clusters/prod/all.yaml", secret, f.kustomization("sets", "./sets", postBuild=post))
    folder.write("sets/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write(
        "sets/set.yaml",
        resource_set(inputs=[{"key": "${KEY}"}], resources=[o.config_map("made", {"k": "<< inputs.key >>"})]),
    )
    shown = f.review(folder, output="markdown").out
    assert "ConfigMap/shop/made" in shown and "hunter2" not in shown
