"""What a chart generates survives its upgrades, and all that is derived from it agrees."""

import hashlib
import json

import bcrypt
import pytest
from cryptography import x509

from tests.support import objects as o
from tests.support import releases as r
from tests.support.workspace import run

CM, PVC = "ConfigMap", "PersistentVolumeClaim"


def version(space, n, **templates):
    space.chart("web", {f"{name}.yaml": text for name, text in templates.items()}, {"turn": n})


def test_every_way_to_make_a_password_is_kept_while_edits_land(cluster, helm):
    ways = {
        "plain": "$p",
        "twice": "$p | b64enc",
        "url": 'printf "db://shop:%s@host-%v" $p .Values.turn',
        "ascii": "randAscii 24",
        "bytes": "randBytes 24",
        "uuid": 'uuidv4 | replace "-" ""',
        "hashed": "randAlphaNum 32 | sha256sum",
        "nested": "upper (randAlpha 12)",
        "indirect": "$hidden | sha256sum | trunc 20",
        "json": 'dict "p" (randAscii 60) "n" 1 | toJson',
        "yaml": 'dict "p" (randAscii 60) | toYaml',
        "escaped": 'printf "db://u:%s@host" (randBytes 90 | urlquery)',
        "dated": "now | toString | sha256sum",
        "aes": 'encryptAES "key" "text"',
        "joined": 'printf "%s%s" (randAlpha 1) (randAlphaNum 15)',
        "number": "randInt 100 999 | toString",
        "key": 'genPrivateKey "ecdsa"',
        "value": "tpl .Values.pattern .",
        "htpasswd": 'htpasswd "shop" $p',
        "ini": 'printf "[a]\\nkey = %s\\n[b]\\nkey = %s\\nn = %v" (randAlphaNum 9) (randAlphaNum 9) .Values.turn',
    }
    text = "{{ $p := randAlphaNum 20 }}{{ $hidden := randAlphaNum 9 }}" + r.secret("login", **ways)
    text += "---\n" + o.templated(
        "derived", sum='printf "%s%v" $p .Values.turn | sha256sum', copy="$p", raw=".Values.raw"
    )
    cluster.chart("web", {"all.yaml": text})
    found = []
    for n in (1, 2, 3):
        cluster.write(
            "web/values.yaml", {"turn": n, "pattern": "x{{ randAlphaNum 12 }}", "raw": "{{ now }} {{ uuidv4 }}"}
        )
        ran = cluster.apply()
        found.append(data := r.secret_data(cluster, "login"))
        derived = {"sum": hashlib.sha256(f"{data['plain']}{n}".encode()).hexdigest(), "copy": data["plain"]}
        assert cluster.live(CM, "derived")["data"] == {**derived, "raw": "{{ now }} {{ uuidv4 }}"}
        assert data["plain"] not in ran.out and not ran.warnings("RandomValue")
    assert found[2] == found[0] | {"url": found[0]["url"][:-1] + "3", "ini": found[0]["ini"][:-1] + "3"}
    assert bcrypt.checkpw(data["plain"].encode(), data["htpasswd"].removeprefix("shop:").encode())
    assert "gitops" not in r.helm(cluster, "get", "values", "web", "--all")


@pytest.mark.parametrize("suffix", ["randAlpha 6 | lower", "$hidden | lower"])
def test_what_is_meant_to_differ_in_each_revision_does(cluster, suffix):
    job = r.plain_job("migrate-{{ $suffix }}")
    marked = o.config_map("marked", {"job": "migrate-{{ $suffix }}"}, notes={"roll": "r{{ randAlphaNum 5 }}"})
    text = f"{{{{ $hidden := randAlpha 20 }}}}{{{{ $suffix := {suffix} }}}}"
    text += "\n---\n".join(map(json.dumps, (job, marked)))
    seen = []
    for n in (1, 2):
        version(cluster, n, all=text)
        cluster.apply()
        live, [name] = cluster.live(CM, "marked"), cluster.names("Job.batch")
        assert live["data"]["job"] == name
        seen += [name, live["metadata"]["annotations"]["roll"]]
    assert len(set(seen)) == 4


def test_certificates_are_kept_together_or_renewed_together(cluster):
    def apply(n, host):
        start = f'{{{{ $ca := genCA "ca" 365 }}}}{{{{ $cert := genSignedCert "db" nil (list "{host}") 365 $ca }}}}'
        tls = r.secret("tls", crt="$cert.Cert", key="$cert.Key", password="randAlphaNum 9")
        trust = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: trust}\ndata:\n  ca: |{{ $ca.Cert | nindent 4 }}"
        version(cluster, n, all=f"{start}{tls}---\n{trust}")
        ran, data = cluster.apply(), r.secret_data(cluster, "tls")
        leaf, ca = (
            x509.load_pem_x509_certificate(pem.encode())
            for pem in (data["crt"], cluster.live(CM, "trust")["data"]["ca"])
        )
        leaf.verify_directly_issued_by(ca)
        return data, {warning["id"] for warning in ran.warnings("RandomValue")}

    first, _ = apply(1, "a.example.com")
    assert apply(2, "a.example.com") == (first, set())
    last, renewed = apply(3, "b.example.com")
    assert last["password"] == first["password"] and last["crt"] != first["crt"]
    assert renewed == {cluster.id("Secret", "tls"), cluster.id(CM, "trust")}


def test_a_password_that_cannot_be_kept_holds_the_whole_revision(cluster):
    version(
        cluster,
        1,
        turn=o.templated("turn", turn=".Values.turn"),
        login=r.secret("login", users='print "ann:" (randAlphaNum 9)'),
    )
    cluster.apply()
    before = r.secret_data(cluster, "login")
    version(cluster, 2, login=r.secret("login", users='print "bob:" (randAlphaNum 9)'))
    assert cluster.apply(code=1).holds == {
        cluster.id("Secret", "login"): "GeneratedValue",
        cluster.id(CM, "turn"): "Blocked",
    }
    assert r.secret_data(cluster, "login") == before and r.history(cluster, "web") == [(1, "deployed")]
    cluster.apply("--allow-delete")
    assert r.secret_data(cluster, "login")["users"][4:] != before["users"][4:]


@pytest.mark.parametrize("has_claim", [True, False])
def test_a_generated_key_is_dropped_only_if_no_claim_stays(both, has_claim):
    for n, key in enumerate(["db-password", "password"]):
        other = o.claim("data") if has_claim else o.config_map("a")
        version(both, n, other=other, login=r.secret("login", **{key: "randAlphaNum 20"}))
        ran = both.apply(code=int(has_claim and n == 1))
    assert ran.holds == ({both.id("Secret", "login"): "GeneratedValue"} if has_claim else {})


def test_a_password_from_the_values_wins_and_a_secret_for_installs_stays(cluster):
    once = (
        '{{ if not (lookup "v1" "Secret" .Release.Namespace "once") }}'
        + r.secret("once", a="randAlphaNum 9")
        + "{{ end }}"
    )
    version(cluster, 1, once=once, login=r.secret("login", password=".Values.password | default (randAlphaNum 9)"))
    cluster.apply()
    before = r.secret_data(cluster, "once")
    cluster.write("web/values.yaml", {"password": "chosen"})
    cluster.apply()
    assert (r.secret_data(cluster, "login"), r.secret_data(cluster, "once")) == ({"password": "chosen"}, before)
    cluster.assert_in_sync()


def test_helm_charts_in_a_kustomization_keep_their_values_too(both):
    login = r.secret("login", ini='printf "key = %s\\nn = %v" (randAlphaNum 9) .Values.turn')
    notes = {"sum": '{{ include (print .Template.BasePath "/login.yaml") . | sha256sum }}', "at": "{{ now }}"}
    summed = json.dumps(o.config_map("sum", notes=notes)).replace('\\"', '"')
    both.chart("overlay/charts/web", {"login.yaml": login, "sum.yaml": summed})

    def apply(n, **settings):
        both.kustomization(
            "overlay", helmCharts=[{"name": "web", "valuesInline": {"turn": n}}], namePrefix="a-", **settings
        )
        changed = set(both.apply().actions)
        both.assert_in_sync()
        return changed

    def stored():
        return {secret["metadata"]["name"] for secret in both.kube.list("Secret", "gitops-system")}

    of_others = both.kube and stored()
    apply(1)
    before = both.kube and r.secret_data(both, "a-login")["ini"]
    assert apply(1, configMapGenerator=[{"name": "x", "options": {"disableNameSuffixHash": True}}]) == {
        both.id(CM, "a-x")
    }
    assert apply(2) == {both.id("Secret", "a-login"), both.id(CM, "a-sum"), both.id(CM, "a-x")}
    if both.kube:
        assert r.secret_data(both, "a-login")["ini"] == before[:-1] + "2" and not r.release_secrets(both)
        assert stored() > of_others
        both.run("destroy", code=0)
        assert stored() == of_others


def test_without_a_cluster_an_edit_beside_a_random_value_shows_and_nothing_else_does(state):
    data = {"ini": 'printf "key = %s, n = %v" (randAlphaNum 9) .Values.turn', "at": "now", "id": "uuidv4"}
    data |= {"ca": '(genCA "a" 1).Cert', "hash": 'bcrypt "a"', "order": 'keys (dict "b" 1 "a" 2 "c" 3) | join ""'}
    version(state, 1, a=o.templated("a", **data))
    state.commit()
    state.apply()
    state.assert_in_sync()
    state.write("web/values.yaml", {"turn": 2})
    for ran in (state.review(), state.apply()):
        assert list(ran.fields(state.id(CM, "a"))) == ["data.ini"]


def test_no_random_value_is_shared_or_cached(workspaces):
    spaces, seen = [workspaces("state"), workspaces("state")], set()
    for space in spaces:
        version(space, 1, a=o.templated("a", id="randAlphaNum 20"))
        space.apply()
        seen.add(space.live(CM, "a")["data"]["id"])
        seen.update(run("render", space.path, "-o", "json", code=0).json[0]["data"]["id"] for _ in range(2))
    assert len(seen) == 6


def test_helm_charts_keep_a_password_after_the_overlay_has_renamed_its_secret(cluster):
    cluster.chart(
        "charts/web", {"login.yaml": r.secret("login", password="randAlphaNum 9", turn="toString .Values.turn")}
    )
    found = []
    for turn, prefix in ((1, "a-"), (1, "b-"), (2, "b-")):
        cluster.kustomization("", helmCharts=[{"name": "web", "valuesInline": {"turn": turn}}], namePrefix=prefix)
        cluster.apply()
        found.append(r.secret_data(cluster, f"{prefix}login")["password"])
    assert len(set(found)) == 1


def test_each_user_in_a_list_keeps_their_own_password(cluster):
    users = "{{ range .Values.users }}\n  - {password: {{ randAlphaNum 12 }}, user: {{ . }}}{{ end }}"
    cluster.set(o.crd(cluster.group, spec={"type": "object", "x-kubernetes-preserve-unknown-fields": True}))
    widget = f"apiVersion: {cluster.group}/v1\nkind: Widget\nmetadata: {{name: db}}\nspec:\n  users:{users}\n"
    lines = "{{ range .Values.users }}\n    - password: {{ randAscii 30 | toJson }}\n      user: {{ . }}{{ end }}"
    secret = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\nstringData:\n  users: |{lines}"

    def apply(users, code=0, **templates):
        cluster.chart("web", templates, {"users": users})
        cluster.apply(code=code)
        return {
            each["user"]: each["password"] for each in cluster.live(f"Widget.{cluster.group}", "db")["spec"]["users"]
        }

    first = apply(["bob", "eve"], **{"widget.yaml": widget})
    second = apply(["eve", "ann", "bob"])
    assert first.items() < second.items() and len(set(second.values())) == 3
    assert apply(["eve", "new", "bob"], code=1) == second
    # An escaped password is known only by its call, so a new order is held.
    apply(["eve", "ann", "bob"], **{"secret.yaml": secret})
    before = r.secret_data(cluster, "db")
    apply(["ann", "eve", "bob"], code=1)
    assert r.secret_data(cluster, "db") == before


def test_a_value_outside_a_secret_is_kept_or_held_too(cluster):
    data = {"json": 'dict "key" (randAscii 60) | toJson', "turn": ".Values.turn"}
    version(cluster, 1, a=o.templated("a", **data, url='print "mq://ann:" (randAlphaNum 16)'))
    cluster.apply()
    before = cluster.live(CM, "a")["data"]
    version(cluster, 2)
    cluster.apply()
    assert cluster.live(CM, "a")["data"] == before | {"turn": "2"}
    version(cluster, 3, a=o.templated("a", **data, url='print "mq://bob:" (randAlphaNum 16)'))
    assert cluster.apply(code=1).holds == {cluster.id(CM, "a"): "GeneratedValue"}


def test_a_password_whose_delete_was_held_is_kept_when_it_returns(cluster):
    database = r.secret("login", password="randAlphaNum 12") + "---\n" + json.dumps(o.claim("data"))
    version(cluster, 1, a=o.config_map("a"), db=f"{{{{ if ne (int .Values.turn) 2 }}}}{database}{{{{ end }}}}")
    cluster.apply()
    before = r.secret_data(cluster, "login")
    for n in (2, 3):
        version(cluster, n)
        cluster.apply(code=int(n == 2))
        assert r.secret_data(cluster, "login") == before


def test_after_a_helm_uninstall_a_password_is_restored_or_held(cluster):
    claim = o.claim("data", notes={"helm.sh/resource-policy": "keep"})
    version(cluster, 1, claim=claim, login=r.secret("login", password="randAlphaNum 12"))
    cluster.apply()
    before = r.secret_data(cluster, "login")
    r.helm(cluster, "uninstall", "web", "--keep-history")
    cluster.apply()
    assert r.secret_data(cluster, "login") == before
    r.helm(cluster, "uninstall", "web")
    assert cluster.apply(code=1).holds == {cluster.id("Secret", "login"): "GeneratedValue"}
    cluster.apply("--allow-delete")
    assert r.secret_data(cluster, "login") != before
