"""`lookup` reads the cluster and Git, and what it reads stays secret."""

import base64
import json
import subprocess

import pytest

from gitops.render.helm.credentials import throwaway_pair
from gitops.sources.cache import cache_top
from tests.support import compat as f
from tests.support import objects as o
from tests.support import releases as r
from tests.support.workspace import COMMAND, run

CM, CANARY = "ConfigMap", "canary-91c4e7-value"
UPSTREAM = 'lookup "v1" "Secret" .Release.Namespace "upstream" | dig "data" "password" "" | b64dec'


def test_a_looked_up_secret_is_masked_however_it_is_changed(cluster, helm):
    cluster.kube.create(o.secret("upstream", {"password": CANARY}, namespace=cluster.name))
    data = {"plain": UPSTREAM, "upper": f"{UPSTREAM} | upper", "public": '"shown"'}
    cluster.chart("web", {"a.yaml": o.templated("a", **data)})
    outputs = [cluster.diff(output=form) for form in ("text", "json", "markdown")]
    outputs += [cluster.apply(), cluster.run("render", code=0)]
    assert cluster.live(CM, "a")["data"] == {"plain": CANARY, "upper": CANARY.upper(), "public": "shown"}
    cluster.kube.patch(cluster.id("Secret", "upstream"), {"stringData": {"password": f"{CANARY}-2"}})
    outputs += [cluster.diff(), cluster.apply()]
    assert cluster.live(CM, "a")["data"]["plain"] == f"{CANARY}-2"
    cluster.write("web/templates/b.yaml", f"{{{{ {UPSTREAM} | fail }}}}")
    outputs.append(cluster.diff(code=2))
    cached = [path.read_bytes().decode("latin-1") for path in cache_top().rglob("*") if path.is_file()]
    text = "".join([*cached, *(ran.out + ran.err for ran in outputs)])
    assert (
        "shown" in text and CANARY not in text.lower() and base64.b64encode(CANARY.encode()).decode()[:20] not in text
    )


def test_a_forbidden_lookup_fails_its_app_alone(cluster):
    cluster.chart("apps/web", {"a.yaml": o.templated("a", nodes='lookup "v1" "Node" "" "" | toJson')})
    cluster.chart("apps/other", {"a.yaml": o.config_map("other")})
    cluster.set(o.app("web"), o.app("other"))
    r.limit_rights(cluster, ["get", "list", "create", "patch", "delete"])
    [error] = cluster.apply(code=1).json["errors"]
    assert "App web: the chart looks up Node/*, which cannot be read" in error["message"]
    assert cluster.names(CM) == {"other"}


def test_a_chart_finds_what_the_same_commit_creates(both):
    both.chart("apps/a-client", {"a.yaml": r.secret("copy", password=f'{UPSTREAM} | required "no password"')})
    both.chart("apps/db", {"a.yaml": r.secret("upstream", password="randAlphaNum 20")})
    both.chart(
        "apps/host", {"a.yaml": o.templated("a", host='(lookup "v1" "ConfigMap" .Release.Namespace "site").data.key')}
    )
    both.set(o.app("a-client"), o.app("db"), o.app("host"), o.config_map("site"))
    if both.kube:
        assert set(both.apply("--only", "a-client", code=1).holds.values()) == {"Blocked"}
    assert not both.apply().warnings("Unchecked")
    assert both.live(CM, "a")["data"] == {"host": "value"}
    if both.kube:
        assert r.secret_data(both, "copy") == r.secret_data(both, "upstream") and len(r.release_secrets(both)) == 3
    both.assert_in_sync()


def test_a_change_that_the_chart_does_not_use_is_no_upgrade(cluster):
    cluster.kube.create(o.config_map("site", namespace=cluster.name))
    site = '(lookup "v1" "ConfigMap" .Release.Namespace "site").data.key'
    has = f'.Capabilities.APIVersions.Has "{cluster.group}/v1/Widget"'
    data = {"site": site, "widgets": has, "at": "now", "roll": "randAlphaNum 9", "revision": ".Release.Revision"}
    tls = '{{ $ca := genCA "ca" 9 }}{{ $cert := genSignedCert "a" nil nil 9 $ca }}' + r.secret("tls", crt="$cert.Cert")
    cluster.chart("web", {"a.yaml": o.templated("a", **data), "tls.yaml": tls})
    cluster.apply()
    cluster.kube.patch(cluster.id(CM, "site"), {"data": {"other": "x"}})
    cluster.kube.create(o.crd(cluster.group, "Gadget"))
    cluster.kube.path(cluster.id(f"Gadget.{cluster.group}", "a"))
    assert cluster.apply().actions == {} and r.history(cluster, "web") == [(1, "deployed")]
    cluster.kube.create(o.crd(cluster.group))
    cluster.kube.path(cluster.id(f"Widget.{cluster.group}", "a"))
    assert cluster.apply().fields(cluster.id(CM, "a"))["data.widgets"] == ("false", "true")


def test_a_review_answers_from_git_and_names_what_it_could_not(folder):
    def version(text):
        site = '(lookup "v1" "ConfigMap" .Release.Namespace "site").data.key'
        folder.chart("apps/web", {"a.yaml": o.templated("a", site=site, password=UPSTREAM)}, {"text": text})
        folder.set(o.app("web"), o.config_map("site", {"key": text}))

    version("one")
    folder.commit()
    version("two")
    ran = run("diff", folder.path, "--base", "main", "-o", "json", code=1)
    assert ran.fields("ConfigMap/default/a") == {"data.site": ("one", "two")}
    [warning] = ran.warnings("Unchecked")
    assert "of web looked up Secret/default/upstream and" in warning["message"]


def test_a_review_of_flux_answers_from_git(folder, web):
    template = o.templated("a", site='(lookup "v1" "ConfigMap" "shop" "site").data.key', turn=".Values.turn")
    charts, site = f.serve(web, ("web", "1.0.0", template)), o.config_map("site", namespace="shop")
    folder.set(charts, site)
    f.propose(folder)
    folder.set(charts, site, f.release("web", values={"turn": 1}))
    assert "site: value" in f.review(folder, output="markdown").out


def test_a_review_works_with_no_loopback(folder):
    if subprocess.run(["sh", "-c", "unshare -n true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    folder.chart(
        "web", {"a.yaml": o.templated("a", password=UPSTREAM, id="randAlphaNum 9", turn=".Values.turn")}, {"turn": 1}
    )
    folder.commit()
    folder.write("web/values.yaml", {"turn": 2})
    done = subprocess.run(
        ["unshare", "-n", *COMMAND, "diff", folder.path, "--base", "main"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "data.id" not in done.stdout and "found nothing" in done.stdout + done.stderr


def test_a_looked_up_key_is_masked_and_can_still_be_parsed(cluster):
    certificate, key = (pem.decode() for pem in throwaway_pair.__wrapped__())
    cluster.kube.create(o.secret("upstream", {"password": key, "crt": certificate}, namespace=cluster.name))
    ca = '(lookup "v1" "Secret" .Release.Namespace "upstream").data'
    data = {"json": f'dict "key" ({UPSTREAM}) | toJson', "crt": f"(buildCustomCert {ca}.crt {ca}.password).Cert"}
    cluster.chart("web", {"a.yaml": o.templated("a", **data, public='"shown"')})
    text = cluster.run("render", code=0).out
    assert "shown" in text and not any(pem.split("\n")[2] in text for pem in (key, certificate))


def test_charts_that_list_each_others_secrets_settle(cluster):
    text = '{{ $_ := lookup "v1" "Secret" .Release.Namespace "" }}' + r.secret("{{ .Release.Name }}", a="randAlpha 9")
    cluster.chart("apps/db", {"a.yaml": text})
    cluster.set(*(o.app(name, {"path": "apps/db"}) for name in ("a", "b")))
    cluster.apply()
    cluster.assert_in_sync()
    assert len(r.release_secrets(cluster)) == 2


def test_charts_that_never_settle_write_nothing(cluster):
    for name, other in ("ab", "ba"):
        found = f'lookup "v1" "ConfigMap" .Release.Namespace "{other}" | dig "data" "count" "0" | add1'
        cluster.chart(f"apps/{name}", {"a.yaml": o.templated(name, count=found)})
    cluster.set(o.app("a"), o.app("b"))
    assert "keep changing each other" in cluster.apply(code=1).err
    assert not cluster.names(CM) and not r.release_secrets(cluster)


def test_a_saved_plan_applies_although_a_chart_looks_up_a_new_password(cluster, tmp_path):
    cluster.chart("apps/client", {"a.yaml": r.secret("copy", password=UPSTREAM)})
    cluster.chart("apps/db", {"a.yaml": r.secret("upstream", password="randAlphaNum 20")})
    cluster.set(o.app("client"), o.app("db"))
    cluster.diff("--out", tmp_path / "plan")
    cluster.apply("--plan", tmp_path / "plan")
    assert r.secret_data(cluster, "copy") == r.secret_data(cluster, "upstream")


def test_a_lookup_finds_the_live_value_of_an_ignored_field(cluster):
    login = r.kept_by_lookup("upstream") + r.secret("upstream", password="$password")
    cluster.chart("web", {"login.yaml": login})
    cluster.configure(ignore=[{"id": "Secret/*/upstream", "paths": ["data.password"]}])
    cluster.apply()
    cluster.kube.patch(cluster.id("Secret", "upstream"), {"stringData": {"password": "rotated"}})
    cluster.write("web/templates/copy.yaml", r.secret("copy", password=UPSTREAM))
    cluster.apply()
    assert r.secret_data(cluster, "copy") == r.secret_data(cluster, "upstream") == {"password": "rotated"}


def test_a_chart_looks_up_a_kind_of_its_own(cluster):
    found = f'lookup "{cluster.group}/v1" "Widget" .Release.Namespace "a" | empty'
    cluster.chart("web", {"a.yaml": o.templated("a", absent=found)})
    cluster.write("web/crds/widget.yaml", o.crd(cluster.group))
    cluster.apply()
    assert cluster.live(CM, "a")["data"] == {"absent": "true"}


def test_an_error_that_depends_on_a_looked_up_secret_is_hidden(both):
    both.set(o.secret("upstream", {"password": json.dumps({"token": CANARY})}))
    both.apply()
    both.chart("web", {"a.yaml": f'{{{{ with {UPSTREAM} }}}}{{{{ fromJson . | dig "token" "" | fail }}}}{{{{ end }}}}'})
    error = both.diff(code=2).err
    assert CANARY not in error and "templates/a.yaml:1" in error and "(hidden)" in error
    both.chart("web", {"a.yaml": f'{{{{ if {UPSTREAM} }}}}{{{{ fail "set a host" }}}}{{{{ end }}}}'})
    assert "set a host" in both.diff(code=2).err
