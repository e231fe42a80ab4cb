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
    assert cluster.apply(code=1).holds == {id: "Paused"} and cluster.get(id)["data"] == {"key": "hotfix"}
    cluster.kube.patch(id, {"metadata": {"annotations": dict.fromkeys(notes)}}, "kubectl-edit")
    cluster.apply()
    assert cluster.get(id)["data"] == {"key": "value"}
