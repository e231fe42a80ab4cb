"""SOPS. Each secret input comes with a double whose values all differ, to find out where a renderer puts them."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gitops.core.fieldpath import Steps, leaves
from gitops.errors import NoKeyError, UnavailableError
from gitops.model import dig, encode
from gitops.sources.build_context import BuildContext
from gitops.sources.parse import parse

_CIPHER = "ENC[AES256_GCM,"
_LINE_FORMATS = {"dotenv": re.compile(rb"^sops_mac=", re.MULTILINE), "ini": re.compile(rb"^\[sops\]", re.MULTILINE)}
_ASSIGNMENT = re.compile(r"^([^#;=\n]+=[ ]*)(.*)$", re.MULTILINE)
_IDENTITY = {("apiVersion",), ("kind",), ("type",), ("metadata", "name"), ("metadata", "namespace")}
# sops would call these where the file says, with the user's credentials.
_KEY_SERVICES = re.compile(rb"""(vault_address|vault_url|resource_id|arn|key_id)["']?\s*[:=]""")
_DOUBLE_SALT = os.urandom(16)
_UNKNOWN = object()


class Opened(NamedTuple):
    data: bytes
    double: bytes
    secrets: frozenset[str] = frozenset()  # To strike from error messages.

    @classmethod
    def plain(cls, data: bytes) -> Opened:
        return cls(data, data)


def format_of(name: str, data: bytes) -> str:
    """Nothing, if the file is not encrypted."""
    if _CIPHER.encode() not in data:
        return ""
    for found, pattern in _LINE_FORMATS.items():
        if pattern.search(data):
            return found
    documents = [parsed.value for parsed in parse(data)[0]]
    if not any(dig(document, "sops", "mac") for document in documents):
        return ""
    if set(documents[0] or ()) == {"data", "sops"} and not name.lower().endswith((".json", ".yaml", ".yml")):
        return "binary"
    return "json" if data.lstrip().startswith(b"{") else "yaml"


def open_file(name: str, data: bytes, build: BuildContext) -> Opened:
    if not (found := format_of(name, data)):
        return Opened.plain(data)
    return build.memo.get(("sops", data), lambda: _open(name, data, found, build.disguise))


def stand_in(value: Any, salt: bytes = _DOUBLE_SALT) -> Any:
    """Of the same type, and valid as a name and as base64. A boolean is no secret, and picks a template's branch."""
    if isinstance(value, dict):
        return {key: stand_in(part, salt) for key, part in value.items()}
    if isinstance(value, list):
        return [stand_in(part, salt) for part in value]
    digest = hashlib.blake2b(encode(value), digest_size=10, key=salt).hexdigest()
    if isinstance(value, bool) or value is None or value == "":
        return value
    return f"seal{digest}" if isinstance(value, str) else 1 + int(digest, 16) % 65000


def is_stand_in(text: str) -> bool:
    return bool(re.fullmatch(r"seal[0-9a-f]{20}", text))


def _open(name: str, data: bytes, found: str, disguise: bytes | None) -> Opened:
    plain = None
    try:
        if disguise is None or not _names_a_service(data, found):
            plain = _decrypt(name, data, found)
    except UnavailableError:
        if disguise is None:
            raise
    values: list[Any] = []

    def swapped(salt: bytes) -> bytes:
        def swap(cipher: str, value: Any) -> Any:
            values.append(value)
            if value is _UNKNOWN:
                return stand_in(
                    int.from_bytes(hashlib.sha256(cipher.encode()).digest()[:7])
                    if cipher.endswith("type:int]")
                    else cipher,
                    salt,
                )
            return stand_in(value, salt)

        if found in _LINE_FORMATS:
            return _swap_lines(data.decode(errors="replace"), plain, swap)
        if found == "binary":
            cipher = json.loads(data)["data"]
            return str(swap(cipher, _UNKNOWN if plain is None else plain.decode(errors="replace"))).encode()
        return _swap_documents(name, data, plain, swap)

    double = swapped(_DOUBLE_SALT)
    if disguise is not None or plain is None:
        return Opened(swapped(disguise or b""), double)
    return Opened(plain, double, frozenset(str(value) for value in leaves(values)))


def _names_a_service(data: bytes, found: str) -> bool:
    """Documents are looked at as parsed, since a key can be spelt with escapes."""
    text = data if found in _LINE_FORMATS else encode([dig(parsed.value, "sops") for parsed in parse(data)[0]])
    return bool(_KEY_SERVICES.search(text.lower()))


def _decrypt(name: str, data: bytes, found: str) -> bytes:
    from gitops.sources.programs import ProgramError, run_program

    flags = ("--decrypt", "--input-type", found, "--output-type", found, "/dev/stdin")
    try:
        return run_program(
            "sops", *flags, folder=Path("/"), given=data, environment={"SOPS_DISABLE_VERSION_CHECK": "1"}
        )
    except ProgramError as error:
        if "data key" in str(error):
            hint = "Set SOPS_AGE_KEY_FILE, or import the PGP key"
            raise NoKeyError(f"{name} is encrypted with SOPS, and no key here decrypts it. {hint}.") from None
        cause = (
            "it was edited without sops, or is damaged"
            if "MAC" in str(error) or "decrypt" in str(error)
            else "sops refuses it"
        )
        raise ProgramError(f"{name} cannot be decrypted: {cause}") from None


def _swap_lines(text: str, plain: bytes | None, swap: Callable[[str, Any], Any]) -> bytes:
    text = re.sub(r"^sops_.*\n?|^\[sops\]\n([^\[].*\n?|\n)*|^[#;].*\n", "", text, flags=re.MULTILINE)
    known = iter(value for _, value in _ASSIGNMENT.findall(plain.decode(errors="replace"))) if plain else iter(())

    def swap_one(match: re.Match[str]) -> str:
        value = next(known, _UNKNOWN)
        return f"{match[1]}{swap(match[2], value)}" if match[2].startswith(_CIPHER) else match[0]

    return _ASSIGNMENT.sub(swap_one, text).encode()


def _swap_documents(name: str, data: bytes, plain: bytes | None, swap: Callable[[str, Any], Any]) -> bytes:
    def walk(cipher: Any, value: Any, steps: Steps, is_manifest: bool) -> Any:
        if isinstance(cipher, dict):
            known = value if isinstance(value, dict) else {}
            parts = ((key, part) for key, part in cipher.items() if steps or key != "sops")
            return {key: walk(part, known.get(key, _UNKNOWN), (*steps, key), is_manifest) for key, part in parts}
        if isinstance(cipher, list):
            items = [item for item in cipher if not str(item).endswith("type:comment]")]
            twins = value if isinstance(value, list) and len(value) == len(items) else [_UNKNOWN] * len(items)
            return [walk(item, twin, (*steps, 0), is_manifest) for item, twin in zip(items, twins, strict=True)]
        if not (isinstance(cipher, str) and cipher.startswith(_CIPHER)):
            return cipher
        is_directive = steps[:2] == ("metadata", "annotations") and re.match(
            r"gitops/|argocd|helm\.sh|kapp", str(steps[-1])
        )
        if not is_manifest or not (steps in _IDENTITY or is_directive):
            return swap(cipher, value)
        if value is _UNKNOWN:
            raise NoKeyError(f"{name} is encrypted with SOPS, its kind and name too, and no key here decrypts it.")
        return value

    ciphers, twins = ([parsed.value for parsed in parse(text)[0] if parsed.value] for text in (data, plain or b""))
    twins = twins if len(twins) == len(ciphers) else [_UNKNOWN] * len(ciphers)
    pairs = zip(ciphers, twins, strict=True)
    return b"\n---\n".join(
        json.dumps(walk(document, twin, (), bool(dig(document, "apiVersion"))), ensure_ascii=False).encode()
        for document, twin in pairs
    ).replace(b"{", b"# Stand-ins\n{", 1)
