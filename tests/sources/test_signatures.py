import pytest

from tests.support import compat as f
from tests.support import objects as o
from tests.support.archives import manifest
from tests.support.workspace import Folder, call

NO_LOG = ("--yes", "--tlog-upload=false", "--use-signing-config=false")


def assert_refused(state):
    before = state.live("ConfigMap", "a")
    assert state.apply("--allow-delete", code=1).json["errors"][0]["reason"] == "VerificationFailed"
    assert state.live("ConfigMap", "a") == before


@pytest.mark.parametrize("kind", ["ssh", "gpg"])
def test_commits_and_tags(state, tmp_path, gpg, kind):
    upstream = Folder(tmp_path / "upstream")
    if kind == "ssh":
        trusted, stranger = tmp_path / "trusted", tmp_path / "stranger"
        for key in (trusted, stranger):
            call("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key)
        state.write("keys.txt", f"* {(tmp_path / 'trusted.pub').read_text()}")
    else:
        trusted, stranger = gpg("trusted"), gpg("stranger")
        state.write("keys.txt", call("gpg", "--armor", "--export", trusted))

    def signing(key, *arguments):
        upstream.git(
            "-c", f"gpg.format={'ssh' if kind == 'ssh' else 'openpgp'}", "-c", f"user.signingkey={key}", *arguments
        )

    def wants(ref):
        verify = {"allowedSigners" if kind == "ssh" else "gpgKeys": "keys.txt"}
        state.set(o.app("web", {"git": {"url": f"file://{upstream.path}", "ref": ref}, "verify": verify}))

    wants("main")
    upstream.committed(o.numbered(1))
    assert_refused(state)
    signing(trusted, "commit", "-qS", "--amend", "--no-edit")
    state.apply()
    upstream.committed(o.numbered(2))
    signing(stranger, "commit", "-qS", "--amend", "--no-edit")
    assert_refused(state)
    signing(trusted, "tag", "-sm", "Release", "v1.0.0")
    upstream.git("update-ref", "refs/tags/v2.0.0", "v1.0.0")
    wants("v2.0.0")
    assert_refused(state)
    wants("v1.0.0")
    state.apply()
    assert state.live("ConfigMap", "a")["data"] == {"v": "2"}


@pytest.fixture
def cosign(state, tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    for name in ("trusted", "stranger"):
        call("cosign", "generate-key-pair", "--output-key-prefix", tmp_path / name)
    state.write("cosign.pub", (tmp_path / "trusted.pub").read_text())
    return lambda command, name, *arguments: call(
        "cosign", command, "--key", tmp_path / f"{name}.key", *NO_LOG, *arguments
    )


def test_an_artifact(state, registry, cosign):
    name = f"{registry.host}/signed"
    state.set(o.app("web", {"oci": {"ref": f"{name}:v1"}, "verify": {"cosignKey": "cosign.pub"}}))
    digest = registry.push("signed", "v1", [("application/yaml", manifest("a"), "a.yaml")])
    assert_refused(state)
    cosign("sign", "trusted", f"{name}@{digest}")
    assert list(state.apply().results.values()) == ["done"]
    moved = registry.push("signed", "v1", [("application/yaml", manifest("b"), "a.yaml")])
    cosign("sign", "stranger", f"{name}@{moved}")
    assert_refused(state)
    state.diff("--offline", code=0)


@pytest.mark.parametrize(
    ("suffix", "flags"),
    [(".sigstore.json", ["--bundle"]), (".sig", ["--new-bundle-format=false", "--output-signature"])],
)
def test_a_file(state, web, cosign, tmp_path, suffix, flags):
    state.set(o.app("web", {"http": {"url": f"{web.url}/a.yaml"}, "verify": {"cosignKey": "cosign.pub"}}))
    web.files["/a.yaml"] = manifest("a")
    assert_refused(state)
    (tmp_path / "a.yaml").write_bytes(manifest("a"))
    cosign("sign-blob", "trusted", *flags, tmp_path / "signature", tmp_path / "a.yaml")
    web.files[f"/a.yaml{suffix}"] = (tmp_path / "signature").read_bytes()
    assert list(state.apply().results.values()) == ["done"]
    web.files["/a.yaml"] = manifest("b")
    assert_refused(state)


def test_a_keyless_signature_that_cannot_be_checked_is_refused(state, registry, web, monkeypatch):
    """Every request for Sigstore goes to the proxy, which refuses it."""
    monkeypatch.setenv("HTTPS_PROXY", web.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    registry.push("keyless", "v1", [("application/yaml", manifest("a"), "a.yaml")])
    verify = {"provider": "cosign", "matchOIDCIdentity": [{"issuer": "^a$", "subject": "^b$"}]}
    source = f.source("OCIRepository", "web", f"oci://{registry.host}/keyless", ref={"tag": "v1"}, verify=verify)
    deployer = f.kustomization("web", "./", sourceRef={"kind": "OCIRepository", "name": "web"}, targetNamespace="shop")
    state.write("clusters/prod/all.yaml", source, deployer)
    state.configure(entryPoint="clusters/prod")
    (error,) = state.apply(code=1).json["errors"]
    assert error["reason"] == "VerificationFailed", error
