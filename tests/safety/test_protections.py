"""The marks with which Argo CD and Flux protect an object."""

import pytest

from tests.support import objects as o

CM, ARGO = "ConfigMap", "argocd.argoproj.io/sync-options"
HANDS_OFF = [{"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}, {"kustomize.toolkit.fluxcd.io/ssa": "Ignore"}]


@pytest.mark.parametrize("option", ["Delete=false", "Prune=confirm", "Validate=false,Delete=confirm"])
def test_a_prune_that_argo_cd_would_ask_about_is_held(both, option):
    both.set(o.config_map("a", notes={ARGO: option}), o.config_map("b"))
    both.apply()
    both.set(o.config_map("b"))
    assert both.apply(code=1).holds == {both.id(CM, "a"): "NeedsConfirmation"}
    both.apply("--allow-delete")
    assert both.names(CM) == {"b"}


@pytest.mark.parametrize("notes", [{ARGO: "Delete=false"}, {"fluxcd.controlplane.io/prune": "disabled"}])
def test_a_marked_object_outlives_its_project_even_with_consent(both, notes):
    both.set(o.config_map("a", notes=notes), o.config_map("b"))
    both.apply()
    both.run("destroy", "--allow-delete", code=0)
    assert both.names(CM) == {"a"}


@pytest.mark.parametrize("notes", HANDS_OFF)
def test_what_git_marks_for_flux_to_skip_is_neither_applied_nor_pruned(both, notes):
    both.set(o.config_map("a"), o.config_map("b"))
    both.apply()
    both.set(o.config_map("a", {"key": "new"}, notes=notes), o.config_map("b"), o.config_map("c", notes=notes))
    assert both.apply().actions == {both.id(CM, "a"): "release"}
    assert both.names(CM) == {"a", "b"} and both.live(CM, "a")["data"] == {"key": "value"}
    both.assert_in_sync()


@pytest.mark.parametrize("notes", HANDS_OFF)
def test_a_live_object_that_is_marked_for_flux_to_skip_keeps_its_hotfix(cluster, notes):
    id = cluster.id(CM, "a")
    cluster.set(o.config_map("a"))
    cluster.apply()
    cluster.kube.patch(id, {"metadata": {"annotations": notes}, "data": {"key": "hotfix"}}, "kubectl-edit")
    assert cluster.apply(code=1).holds == {id: "HandsOff"} and cluster.get(id)["data"] == {"key": "hotfix"}
    assert '"Ready"' not in cluster.run("status", code=1).out
    cluster.kube.patch(id, {"metadata": {"annotations": dict.fromkeys(notes)}}, "kubectl-edit")
    cluster.apply()
    assert cluster.get(id)["data"] == {"key": "value"}


def test_a_namespace_does_not_take_with_it_what_git_marks_for_flux_to_skip(cluster):
    name = f"{cluster.name}-other"
    namespace = o.manifest("v1", "Namespace", name)
    cluster.set(namespace, o.config_map("a", namespace=name), o.config_map("b"))
    cluster.apply()
    marked = o.config_map("a", namespace=name, notes=HANDS_OFF[0])
    cluster.set(namespace, marked, o.config_map("b"))
    shown = cluster.apply(output="text").out
    assert "marks it for Flux to skip" in shown and "has left Git" not in shown
    cluster.set(marked, o.config_map("b"))
    assert cluster.apply("--allow-delete", code=1).holds == {f"Namespace/{name}": "CascadeToWanted"}
