import re

import pytest

from tests.support import servers
from tests.support.workspace import call


@pytest.fixture
def web():
    with servers.Web() as web:
        yield web


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with servers.registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def seal(tmp_path, monkeypatch):
    """Encrypts a file in place, to an age key that the product is given."""
    call("age-keygen", "-o", key := tmp_path / "age.key")
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(key))
    recipient = re.search(r"age1\w+", key.read_text())[0]

    def seal(path, *flags):
        call("sops", "encrypt", "--in-place", "--age", recipient, *flags, path, cwd=tmp_path)
        return path

    seal.lose_key = lambda: monkeypatch.delenv("SOPS_AGE_KEY_FILE")
    return seal


@pytest.fixture
def gpg(tmp_path_factory, monkeypatch):
    """Makes a key, and gives its fingerprint."""
    monkeypatch.setenv("GNUPGHOME", str(home := tmp_path_factory.mktemp("g")))
    home.chmod(0o700)

    def make(name):
        call(
            "gpg",
            "--batch",
            "--passphrase",
            "",
            "--quick-generate-key",
            f"{name}@example.invalid",
            "rsa2048",
            "sign,encr",
        )
        return re.search(r"fpr:+(\w+)", call("gpg", "--with-colons", "--list-keys", f"{name}@example.invalid"))[1]

    yield make
    call("gpgconf", "--homedir", home, "--kill", "gpg-agent")
