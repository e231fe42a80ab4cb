import base64

import pytest

from tests.support import objects as o
from tests.support.workspace import call, run

ONLY_DATA = ("--encrypted-regex", "^(data|stringData)$")


def plain(space, name, key):
    return base64.b64decode(space.live("Secret", name)["data"][key]).decode()


def assert_nowhere(tmp_path, *shown):
    stored = b"".join(
        path.read_bytes() for pattern in ("cache/**/*", "*.json") for path in tmp_path.glob(pattern) if path.is_file()
    )
    assert "s3cret" not in str(shown) and b"s3cret" not in stored and b"czNjcmV0" not in stored


@pytest.mark.parametrize("flags", [ONLY_DATA, ()], ids=["data", "everything"])
def test_manifests_are_decrypted_and_their_values_stay_hidden_in_any_kind(both, seal, tmp_path, flags):
    def version(n):
        seal(both.set(o.secret("db", {"password": f"s3cret-{n}"}), o.config_map("url", {"url": f"s3cret-{n}"})), *flags)

    version(1)
    shown = [both.diff(output="markdown"), both.run("render", code=0), both.apply()]
    both.assert_in_sync()
    version(2)
    shown += [ran := both.diff(), both.apply()]
    assert [field["path"] for change in ran.json["changes"] for field in change["fields"]] == [
        "data.password",
        "data.url",
    ]
    assert not both.kube or plain(both, "db", "password") == both.live("ConfigMap", "url")["data"]["url"] == "s3cret-2"
    assert_nowhere(tmp_path, shown)


def test_pgp(cluster, gpg, tmp_path):
    path = cluster.set(o.secret("db", {"password": "s3cret"}))
    call("sops", "encrypt", "--in-place", "--pgp", gpg("sops"), path, cwd=tmp_path)
    cluster.apply()
    assert plain(cluster, "db", "password") == "s3cret"


def test_a_generator_reads_plaintext_and_without_the_key_the_live_secret_is_untouched(cluster, seal, tmp_path):
    seal(cluster.write("db.env", "USER=shop\nPASSWORD=s3cret-env\n"))
    seal(cluster.write("key.pem", "s3cret-file"))
    generator = {"name": "db", "envs": ["db.env"], "files": ["key.pem"], "options": {"disableNameSuffixHash": True}}
    cluster.kustomization("", secretGenerator=[generator])
    ran = cluster.apply()
    assert (plain(cluster, "db", "PASSWORD"), plain(cluster, "db", "key.pem")) == ("s3cret-env", "s3cret-file")
    before = cluster.live("Secret", "db")
    seal.lose_key()
    assert "is encrypted with SOPS, and no key" in cluster.apply("--allow-delete", code=2).err
    assert cluster.live("Secret", "db") == before
    assert_nowhere(tmp_path, ran)


def test_a_values_file_is_decrypted_and_a_charts_error_does_not_quote_it(cluster, seal, tmp_path):
    cluster.chart("apps/web", {"a.yaml": o.templated("web", token="b64enc .Values.token", plain='"shown"')})
    seal(cluster.write("secrets.yaml", {"token": "s3cret"}))
    cluster.set(o.app("web", valuesFrom=[{"file": "secrets.yaml"}]))
    assert cluster.run("render", code=0).json[0]["data"] == {"token": "(hidden)", "plain": "shown"}
    cluster.apply()
    assert cluster.live("ConfigMap", "web")["data"]["token"] == "czNjcmV0"
    cluster.chart("apps/web", {"a.yaml": '{{ fail (printf "bad token %s" .Values.token) }}'})
    ran = cluster.diff(code=2)
    assert "bad token (hidden)" in ran.err
    assert_nowhere(tmp_path, ran)


@pytest.mark.parametrize("has_key", [True, False])
def test_diff_base_names_the_keys_that_changed_and_gives_no_renderer_plaintext(folder, seal, has_key):
    secret = seal(folder.set(o.secret("db", {"same": "s3cret-a", "edited": "s3cret-b"})), *ONLY_DATA)
    values = seal(folder.write("secrets.yaml", {"token": "s3cret-c", "other": "s3cret-d"}))
    folder.write("apps.yaml", o.app("web", valuesFrom=[{"file": "secrets.yaml"}]))
    folder.chart("apps/web", {"a.yaml": o.templated("web", token=".Values.token", other=".Values.other")})
    folder.commit()
    call("sops", "set", secret, '["stringData"]["edited"]', '"s3cret-e"')
    call("sops", "set", values, '["token"]', '"s3cret-f"')
    folder.write("apps/web/templates/leak.yaml", o.templated("leak-{{ .Values.other }}", a='"b"'))
    if not has_key:
        seal.lose_key()
    ran = run("diff", folder.path, "--base", "main", "-o", "json", code=1)
    assert list(ran.fields("Secret/default/db")) == ["data.edited"] and list(ran.fields("ConfigMap/default/web")) == [
        "data.token"
    ]
    assert "s3cret" not in str(ran) and "values of token have" in ran.warnings("NotExpanded")[0]["message"]


def test_what_cannot_be_read_without_the_key_is_not_called_unchanged(folder, seal):
    path = seal(folder.set(o.secret("db", {"key": "s3cret"})))
    folder.commit()
    call("sops", "set", path, '["stringData"]["key"]', '"other"')
    seal.lose_key()
    ran = run("diff", folder.path, "--base", "main", "-o", "json", code=1)
    assert ran.actions == {} and len(ran.warnings("NotExpanded")) == 1


def test_ciphertext_is_never_applied(state, seal):
    path = seal(state.set(o.secret("db", {"key": "s3cret"})), *ONLY_DATA)
    text = path.read_text()
    path.write_text(text.replace("name: db", "name: edited"))
    assert "edited without sops" in state.apply(code=2).err
    path.write_text(text.partition("sops:")[0])
    assert "ciphertext" in state.apply(code=2).err


def test_a_relative_key_file_is_found_from_the_current_folder(state, seal, tmp_path, monkeypatch):
    seal(state.set(o.secret("db", {"password": "s3cret"})), *ONLY_DATA)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", "age.key")
    assert state.diff().actions == {state.id("Secret", "db"): "create"}
