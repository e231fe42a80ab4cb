import re

import pytest

from tests.support.workspace import call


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
