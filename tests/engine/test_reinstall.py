import pytest

from tests.support import objects as o

CM, DEPLOYMENT, PVC = "ConfigMap", "Deployment.apps", "PersistentVolumeClaim"
RELEASE = "{{ .Release.Name }}"


def install(space, *more):
    templates = {
        "named.yaml": o.config_map(f"{RELEASE}-config"),
        "common.yaml": o.config_map("common", {"release": RELEASE}),
        "selected.yaml": o.deployment("server", app=RELEASE),
    }
    space.chart("apps/web", templates | {f"{number}.yaml": template for number, template in enumerate(more)})
    space.set(o.app("web"))
    space.apply()


def test_the_old_objects_go_first_common_ones_are_updated_or_replaced_and_volumes_stay(both):
    install(both, o.claim(f"{RELEASE}-data"), *(o.config_map(f"{RELEASE}-{n}") for n in range(12)))
    uids = both.uid(CM, "common"), both.uid(DEPLOYMENT, "server")
    both.set(o.app("web", releaseName="new"))
    assert "release name web -> new" in both.diff().warnings("Reinstall")[0]["message"]
    ran = both.apply(code=1)
    assert ran.holds == {both.id(PVC, "web-data"): "GuardedKind"}
    assert ran.err.rindex("deleted ConfigMap") < ran.err.index("created ")
    assert both.uid(CM, "common") == uids[0] and both.uid(DEPLOYMENT, "server") != uids[1]
    assert both.names(PVC) == {"web-data", "new-data"} and "web-config" not in both.names(CM)
    assert not both.diff().warnings("Reinstall")


@pytest.mark.parametrize("words", ["namespace", "chart web -> other"])
def test_a_new_namespace_or_chart_is_a_reinstall_in_a_pull_request_too(state, words):
    install(state)
    state.commit()
    if words == "namespace":
        state.set(o.app("web", namespace="elsewhere"))
    else:
        state.write("apps/web/Chart.yaml", {"apiVersion": "v2", "name": "other", "version": "1.0.0"})
        state.write("apps/web/templates/named.yaml", o.config_map("other"))
    assert words in state.diff().warnings("Reinstall")[0]["message"]
    assert words in state.review().warnings("Reinstall")[0]["message"]


def test_a_rename_that_would_change_the_release_name_is_held(either):
    install(either)
    either.set(o.app("shop", {"path": "apps/web"}))
    for _ in range(2):
        ran = either.apply(code=1)
        assert set(ran.holds.values()) == {"ReleaseRenamed"} and set(ran.results.values()) == {"held"}
    assert "releaseName: web" in ran.change(either.id(CM, "web-config"))["held"]["remedy"]
    either.set(o.app("shop", {"path": "apps/web"}, releaseName="web"))
    assert either.apply().actions == {}
    either.set(o.app("store", {"path": "apps/web"}))
    either.apply("--allow-delete")
    assert either.names(CM) == {"common", "store-config"}


def test_nothing_is_deleted_for_a_release_that_the_server_would_refuse(cluster):
    install(cluster)
    cluster.write("apps/web/templates/bad.yaml", o.service("bad", {"ports": [{"port": 99999}]}))
    cluster.set(o.app("web", releaseName="new"))
    assert cluster.apply(code=1).holds[cluster.id(CM, "web-config")] == "Blocked"


def test_a_hook_that_the_server_would_refuse_keeps_the_old_release(cluster):
    install(cluster)
    hook = o.job(f"{RELEASE}-setup", {"backoffLimit": -1}, notes={"helm.sh/hook": "pre-install"})
    cluster.write("apps/web/templates/hook.yaml", hook)
    cluster.set(o.app("web", releaseName="new"))
    assert "backoffLimit" in cluster.diff(code=2).err
    assert set(cluster.apply(code=1).holds.values()) == {"Blocked"} and "web-config" in cluster.names(CM)


def test_a_generated_password_stays_with_its_volume(both):
    install(both, o.claim(f"{RELEASE}-data"), o.secret(f"{RELEASE}-db", {"password": "{{ randAlphaNum 12 }}"}))
    both.set(o.app("web", releaseName="new"))
    assert set(both.apply(code=1).holds) == {both.id(PVC, "web-data"), both.id("Secret", "web-db")}
    both.apply("--allow-delete")
    assert both.names("Secret") == {"new-db", *(["sh.helm.release.v1.new.v1"] if both.kube else [])}
