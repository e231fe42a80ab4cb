import io
import os
import tarfile
import threading

import pytest

from gitops.assets import stores
from gitops.errors import TargetError
from tests.support import objects as o
from tests.support import servers
from tests.support.kube import writes
from tests.support.watching import Watching

DOCS, BOTH = "Asset.gitops/docs", {"docs/index.html", "docs/guide/start.md"}


def files(ran, id=DOCS):
    fields = (field for field in ran.change(id)["fields"] if "file" in field)
    return {field["file"]: "+" if field["old"] is None else "-" if field["new"] is None else "~" for field in fields}


@pytest.mark.audited
def test_only_what_changed_is_uploaded_and_keys_of_others_stay(site, s3_calls):
    site.write("docs/notes.tmp", "left out")
    site.set(o.asset("docs", site.bucket(), include=["**/*.md", "*.html"]))
    assert files(site.diff()) == {"index.html": "+", "guide/start.md": "+"}
    site.apply()
    assert site.fetch("docs/index.html") == (b"<h1>Home</h1>", "text/html") and site.stored() == BOTH
    assert site.fetch("docs/guide/start.md")[1] == "text/markdown"
    site.put("docs/stranger.txt", b"theirs")

    s3_calls.clear()
    with site.kube.audit() as requests:
        assert site.apply().actions == {}
    assert s3_calls == [("ListObjectsV2", None)] and not writes(requests)

    site.write("docs/new.md", "new")
    site.remove("docs/guide/start.md")
    assert "    + new.md" in site.diff(output="text").out and "- guide/start.md" in site.diff(output="markdown").out
    s3_calls.clear()
    site.apply()
    assert [s3_call for s3_call in s3_calls if s3_call[0] in ("PutObject", "DeleteObject")] == [
        ("PutObject", "docs/new.md"),
        ("DeleteObject", "docs/guide/start.md"),
    ]
    assert files(site.run("destroy", code=0)) == {"index.html": "-", "new.md": "-"}
    assert site.stored() == {"docs/stranger.txt"}
    assert not [
        manifest
        for manifest in site.kube.list("ConfigMap", "gitops-system")
        if f".{site.name}." in manifest["metadata"]["name"]
    ]


def test_missing_and_altered_files_are_restored_by_apply_and_by_watch(site):
    site.committed(o.asset("docs", site.bucket(), interval="0.2s"))
    site.apply()
    site.put("docs/index.html", b"defaced")
    site.client.delete_object(Bucket=site.bucket_name, Key="docs/guide/start.md")
    assert files(site.apply()) == {"index.html": "~", "guide/start.md": "+"}
    with Watching(site, "--interval", "1h") as watch:
        watch.hears("status", app="Asset/docs", phase="Ready")
        site.put("docs/index.html", b"defaced")
        watch.hears("drift", id=DOCS, repaired=True)
        assert site.fetch("docs/index.html")[0] == b"<h1>Home</h1>"
        site.write("docs/index.html", "new")
        site.commit()
        watch.until(lambda: site.fetch("docs/index.html")[0] == b"new")


def test_a_missing_bucket_is_retried_and_holds_up_what_depends_on_it(site):
    site.write("apps/web/a.yaml", o.config_map("web"))
    site.committed(o.asset("docs", site.bucket(create=False)), o.app("web", dependsOn=["docs"]))
    ran = site.apply(code=1)
    assert ran.json["errors"][0]["reason"] == "BucketNotReady" and not site.names("ConfigMap")
    with Watching(site) as watch:
        watch.hears("status", app="Asset/docs", reason="BucketNotReady")
        site.client.create_bucket(Bucket=site.bucket_name)
        watch.until(lambda: site.names("ConfigMap") == {"web"})


def test_an_asset_waits_for_an_app(site):
    site.write("apps/store/a.yaml", o.job("never"))
    site.set(o.asset("docs", site.bucket(), dependsOn=["store"]), o.app("store"))
    assert site.apply("--timeout", "0.3s", code=1).results[DOCS] == "skipped"


@pytest.mark.parametrize("change", ["prefix", "bucket", "removal"])
def test_the_old_keys_are_cleaned_up_across_crashes(site, s3_calls, change):
    other, own = f"{site.bucket_name}-other", o.config_map("own")
    moved = {"prefix": site.bucket(prefix="docs/guide"), "bucket": site.bucket(name=other)}.get(change)
    expected = {"docs/guide/index.html", "docs/guide/guide/start.md"} if change == "prefix" else set()
    site.configure(exclude=["docs"])
    for at in range(1, 30, 2):
        site.set(own, o.asset("docs", site.bucket()))
        site.apply()
        site.set(own, *([o.asset("docs", moved)] if moved else []))

        def crash(name, arguments, at=at):
            if len(s3_calls) >= at:
                raise TargetError("an injected failure")

        s3_calls.clear()
        s3_calls.before = crash
        code = site.apply(code=None).code
        del s3_calls.before
        site.apply()
        assert site.stored() == expected and (change != "bucket" or site.stored(other) == BOTH)
        if code == 0:
            break
    assert 3 < at < 29


def test_a_failed_upload_deletes_nothing_and_what_it_left_is_not_forgotten(site, s3_calls):
    site.set(o.asset("docs", site.bucket()))
    site.apply()
    site.remove("docs/index.html")
    for name in ("good", "bad"):
        site.write(f"docs/{name}.md", name)

    def refuse(name, arguments):
        if arguments.get("Key") == "docs/bad.md" and name == "PutObject":
            raise site.client.exceptions.ClientError({"Error": {"Code": "AccessDenied"}}, name)

    s3_calls.before = refuse
    assert site.apply(code=1).json["errors"][0]["reason"] == "UploadFailed" and site.stored() >= BOTH
    for name in ("good", "bad"):
        site.remove(f"docs/{name}.md")
    site.apply()
    assert site.stored() == {"docs/guide/start.md"}


def test_a_rename_a_move_and_another_name_for_the_server_delete_nothing(site):
    site.set(o.asset("docs", site.bucket()))
    site.apply()
    site.set(o.asset("renamed", site.bucket(), {"path": "docs"}))
    site.apply()
    assert site.stored() == BOTH
    alias = site.bucket(endpoint=site.endpoint.replace("127.0.0.1", "localhost"))
    site.set(o.asset("renamed", alias, {"path": "docs"}))
    site.apply()
    assert site.stored() == BOTH
    site.set(
        *(
            o.asset(name, alias, {"path": "docs"}, include=[glob])
            for name, glob in (("renamed", "*.md"), ("pages", "*.html"))
        )
    )
    site.apply()
    assert site.stored() == BOTH
    site.assert_in_sync()


def test_one_key_has_one_owner(site):
    site.set(o.asset("docs", site.bucket()), o.asset("more", site.bucket(prefix="docs/guide"), {"path": "docs/guide"}))
    assert "Asset more claims the key docs/guide/start.md" in (err := site.apply(code=1).err) and "Asset docs" in err
    site.set(o.asset("docs", site.bucket()))
    site.apply()
    other = site.beside("other")
    other.write("docs/index.html", "theirs")
    other.set(o.asset("docs", site.bucket()))
    assert other.apply(code=1).json["errors"][0]["reason"] == "OwnedByOtherProject"


def test_the_secret_with_the_credentials_outlasts_the_files(site, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    site.set(o.asset("docs", site.bucket(secretRef="keys")), o.secret("keys", site.keys), o.config_map("own"))
    shown = site.apply()
    assert site.stored() == BOTH and site.keys["secretkey"] not in shown.out + shown.err
    site.set(o.config_map("own"))
    assert list(site.apply().actions) == [DOCS, site.id("Secret", "keys")] and not site.stored()


def test_a_bucket_that_is_gone_for_good_can_be_forgotten(site, tmp_path):
    (tmp_path / "minio").mkdir()
    with servers.minio(tmp_path / "minio", *site.keys.values()) as endpoint:
        site.set(o.asset("docs", site.bucket(endpoint=endpoint)), o.config_map("own"))
        site.apply()
    site.set(o.config_map("own"))
    assert site.apply(code=1).json["errors"][0]["reason"] == "CleanupFailed"
    site.forget("docs")
    assert site.apply().actions == {}


def test_many_files_odd_names_and_parts(site, monkeypatch):
    monkeypatch.setattr(stores, "PART_BYTES", 5 * 2**20)
    odd = ["a b+c%20&.txt", "üñí/файл.md", "q?x#y=1", ".well-known/security.txt", "new\nline", "empty", "<x>"]
    for name in (*odd, *(f"many/{number}" for number in range(1010))):
        site.write(f"docs/{name}", b"" if name == "empty" else name.encode())
    site.write("docs/large.bin", large := os.urandom(11 * 2**20))
    site.committed(o.asset("docs", site.bucket()))
    site.apply("--ref", "main")
    assert site.stored() >= {f"docs/{name}" for name in odd} and len(site.stored()) == 1020
    assert site.fetch("docs/large.bin")[0] == large
    assert site.diff(code=0).actions == {}
    for name in odd:
        site.remove(f"docs/{name}")
    site.apply()
    assert len(site.stored()) == 1013


def test_a_state_file_and_a_pull_request_need_no_bucket(state):
    bucket = {"endpoint": "http://127.0.0.1:1", "name": "site", "secretRef": "absent"}
    state.write("docs/a.md", "a")
    state.write("docs/api.yaml", "not: [a manifest")
    state.committed(o.asset("docs", bucket))
    state.apply()
    state.assert_in_sync()
    state.write("docs/a.md", "changed")
    state.write("docs/b.md", "b")
    state.remove("docs/api.yaml")
    assert files(state.review()) == files(state.apply()) == {"a.md": "~", "b.md": "+", "api.yaml": "-"}
    assert state.run("render").json == []
    state.set(o.asset("docs", bucket, include=["*.txt"]))
    assert state.apply(code=1).json["errors"][0]["reason"] == "FilterFailed"


def test_a_remote_archive_or_a_lone_file_keeps_its_names(state):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("site/a.md"), io.BytesIO())
    with servers.Web() as web:
        web.files = {"/docs.tgz": archive.getvalue(), "/guide.pdf": b"%PDF"}
        sources = {"docs": {"url": f"{web.url}/docs.tgz", "path": "site"}, "guide": {"url": f"{web.url}/guide.pdf"}}
        state.set(*(o.asset(name, {"name": "site"}, {"http": source}) for name, source in sources.items()))
        ran = state.apply()
    assert files(ran) == {"a.md": "+"} and files(ran, "Asset.gitops/guide") == {"guide.pdf": "+"}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"bucket": None}, "bucket must be a mapping"),
        ({"bucket": {"name": "a", "prefix": "a/../b"}}, "a prefix may hold no"),
        ({"bucket": {"name": "a", "endpoint": "https://a:b@example.com"}}, "holds no credentials"),
        ({"webhooks": [{"type": "lint", "url": "http://x"}]}, "type must be one of"),
        ({"includ": []}, "Did you mean include?"),
        ({"source": {"path": "."}}, "a folder of its own"),
    ],
)
def test_a_mistake_in_an_asset_is_named(state, spec, words):
    state.set(
        o.manifest("gitops/v1", "Asset", "docs", spec={"source": {"path": "docs"}, "bucket": {"name": "a"}, **spec})
    )
    assert words in state.apply(code=2).err


def test_an_asset_on_two_clusters_of_a_state_file_converges(state):
    bucket = {"endpoint": "http://127.0.0.1:1", "name": "docs", "prefix": "x/${cluster.name}"}
    state.write("docs/a.txt", "a")
    state.write("apps/group/docs.yaml", o.asset("docs", bucket))
    state.set(o.cluster("eu"), o.cluster("us"), o.app("group", clusters={}))
    assert len(state.apply().actions) == 2
    state.assert_in_sync()


def test_two_spellings_of_an_endpoint_do_not_let_two_assets_fight(site):
    site.set(first := o.asset("docs", site.bucket()))
    site.apply()
    site.write("more/index.html", "other")
    site.set(first, o.asset("more", site.bucket(endpoint=site.endpoint.replace("127.0.0.1", "localhost"))))
    assert [error["reason"] for error in site.apply(code=1).json["errors"]] == ["Duplicate"]
    assert site.fetch("docs/index.html")[0] == b"<h1>Home</h1>"
    assert "has the key" in site.about("why", "Asset.gitops/more", output="text").out


def test_files_that_pass_to_another_asset_stay_until_it_has_them(site):
    site.set(o.asset("docs", site.bucket()))
    site.apply()
    pages = o.asset("pages", site.bucket(name="misspelt", create=False), {"path": "docs"}, include=["*.html"])
    site.set(o.asset("docs", site.bucket(), include=["*.md"]), pages)
    assert site.apply(code=1).results[DOCS] == "skipped" and site.stored() == BOTH


@pytest.mark.parametrize("is_published", [False, True])
def test_a_key_that_someone_else_put_there_is_held_until_it_is_adopted(site, is_published):
    site.set(o.asset("docs", site.bucket()))
    site.apply() if is_published else site.client.create_bucket(Bucket=site.bucket_name)
    site.put("docs/theirs.txt", b"theirs")
    site.write("docs/theirs.txt", "ours")
    assert site.diff().holds == site.apply("--allow-delete", code=1).holds == {DOCS: "ManagedByOtherTool"}
    assert site.fetch("docs/theirs.txt")[0] == b"theirs"
    site.apply("--adopt")
    assert site.fetch("docs/theirs.txt")[0] == b"ours"
    site.assert_in_sync()


def test_a_slow_upload_delays_no_other_work_under_a_watcher(site, hooks):
    go_on = threading.Event()
    hooks.answers["slow"] = lambda _: (200, {}) if go_on.wait(60) else (500, {})
    asset = o.asset(
        "docs", site.bucket(), webhooks=[{"type": "validate", "url": f"{hooks.url}/slow", "timeout": "60s"}]
    )
    site.committed(asset, o.numbered(1))
    with Watching(site) as watch:
        try:
            watch.until(lambda: hooks.calls and site.names("ConfigMap"))
            site.kube.delete(site.id("ConfigMap", "a"))
            watch.hears("drift", repaired=True)
            site.committed(asset, o.numbered(2))
            watch.until(lambda: site.live("ConfigMap", "a")["data"]["v"] == "2")
        finally:
            go_on.set()
        watch.hears("change", id=DOCS, result="done")
        watch.hears("status", app="Asset/docs", phase="Ready")
        assert site.stored() == BOTH and len(hooks.calls) == 1 and not watch.said("status", phase="Error")
