"""Keeps a user's refreshed OIDC tokens in the kubeconfig, as kubectl does: the old refresh token may now be invalid."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gitops.targets.cluster.kubeconfig import Access

Tokens = dict[str, str]  # By their keys in the auth-provider's config.

_KEYS = ("id-token", "refresh-token")
_STRING = "tag:yaml.org,2002:str"
_LOCK_ATTEMPTS, _LOCK_PAUSE = 20, 0.05
_FAILURES = (OSError, ValueError, LookupError, yaml.YAMLError)

# For each user of a kubeconfig that cannot be written: the tokens in the file, and the newer ones.
_unsaved: dict[tuple[str, str], tuple[Tokens, Tokens]] = {}


def load_tokens(access: Access) -> Tokens:
    """Reads the file again, since kubectl or another run may have refreshed the tokens."""
    stored = _stored(access)
    outdated, newer = _unsaved.get((access.user_file, access.user_name), (None, {}))
    return newer if stored == outdated else stored


def save_tokens(access: Access, tokens: Tokens) -> None:
    """If the file cannot be written, the tokens last as long as this process."""
    try:
        with _locked(access.user_file):
            document, config = _provider_config(access)
            config.value = [pair for pair in config.value if pair[0].value not in tokens]
            # Double quotes keep a kubeconfig in JSON valid.
            style = '"' if config.flow_style else None
            config.value += [tuple(ScalarNode(_STRING, text, style=style) for text in pair) for pair in tokens.items()]
            _replace(access.user_file, yaml.serialize(document, width=2**30, allow_unicode=True))
    except _FAILURES:
        _unsaved[access.user_file, access.user_name] = _stored(access), tokens


def _stored(access: Access) -> Tokens:
    with suppress(*_FAILURES):
        pairs = _provider_config(access)[1].value
        return {key.value: str(value.value) for key, value in pairs if key.value in _KEYS and value.tag == _STRING}
    return {}


def _provider_config(access: Access) -> tuple[Node, MappingNode]:
    """Returns the whole file and the user's config in it. As nodes, all other values keep their spelling."""
    document = yaml.compose(Path(access.user_file).read_bytes(), yaml.SafeLoader)
    users = _child(document, "users")
    if isinstance(users, SequenceNode):
        for user in users.value:
            config = _child(user, "user", "auth-provider", "config")
            name, issuer = (node and node.value for node in (_child(user, "name"), _child(config, "idp-issuer-url")))
            # If the issuer has changed since the file was loaded, the tokens in it are for another server.
            is_same_issuer = issuer == access.user["auth-provider"]["config"].get("idp-issuer-url")
            if document and name == access.user_name and is_same_issuer and isinstance(config, MappingNode):
                return document, config
    raise LookupError(access.user_name)


def _child(node: Node | None, *keys: str) -> Node | None:
    for wanted in keys:
        pairs = node.value if isinstance(node, MappingNode) else ()
        node = next((value for key, value in pairs if key.value == wanted), None)
    return node


@contextmanager
def _locked(file: str) -> Iterator[None]:
    """kubectl's lock is the existence of this file."""
    lock = Path(f"{file}.lock")
    for _ in range(_LOCK_ATTEMPTS):
        if not lock.exists():
            break
        time.sleep(_LOCK_PAUSE)
    lock.touch(0o600, exist_ok=False)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def _replace(file: str, text: str) -> None:
    """Writes atomically, and keeps the file's owner and permissions."""
    if not os.access(file, os.W_OK):
        raise PermissionError(file)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(file)) as scratch:
        (new := Path(scratch, "config")).write_text(text, "utf-8")
        shutil.copymode(file, new)
        status = os.stat(file)
        with suppress(PermissionError):
            os.chown(new, status.st_uid, status.st_gid)
        os.replace(new, file)
