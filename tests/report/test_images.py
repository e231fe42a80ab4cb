from tests.support import compat as f
from tests.support import objects as o


def labelled(manifest, version):
    return {**manifest, "metadata": {**manifest["metadata"], "labels": {"helm.sh/chart": f"web-{version}"}}}


def test_a_comment_has_deletes_then_images_and_folds_chart_labels(folder):
    def write(version, *more):
        workloads = (o.deployment(name, container={"image": f"web:{version}"}) for name in ("web", "worker"))
        folder.set(*workloads, *(labelled(o.config_map(f"settings-{n}"), version) for n in range(5)), *more)

    write("1.4", o.config_map("legacy"))
    f.propose(folder)
    write("1.5")
    ran = f.review(folder)
    ids = [f"Deployment.apps/default/{name}" for name in ("web", "worker")]
    assert ran.json["images"] == [{"old": "web:1.4", "new": "web:1.5", "ids": ids}] and len(ran.actions) == 8
    comment = f.review(folder, output="markdown").out
    assert comment.index("#### Deletes") < comment.index("`web:1.4` to `web:1.5`") < comment.index("#### Changes")
    for shown in (comment, f.review(folder, output="text").out):
        assert "5 objects change only their chart version labels" in shown and "settings-" not in shown


def test_the_image_in_a_releases_values_stands_in_for_a_chart_that_is_unavailable(folder):
    def write(tag):
        values = {"main": {"image": {"repository": "shop/web", "tag": tag}}}
        folder.set(f.source("HelmRepository", "charts", "http://127.0.0.1:1"), f.release("web", values=values))

    write("1.4")
    f.propose(folder)
    write("1.5")
    (image,) = f.review(folder, "--offline").json["images"]
    assert (image["old"], image["new"]) == ("shop/web:1.4", "shop/web:1.5")
