"""Decrypts SOPS files.

Each secret input has a double, in which every secret value is replaced with a stand-in. Comparing the two renders shows
which output fields hold secrets.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gitops.core.fieldpath import Steps, leaves
from gitops.core.text import decode
from gitops.errors import NoKeyError, UnavailableError
from gitops.model import dig, encode
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.ciphertext import CIPHER, may_hold_ciphertext, refuse_ciphertext
from gitops.sources.parse import load_all, parse
from gitops.sources.programs import ProgramError, run_program
from gitops.sources.temp_files import Files, temp_folder

_Format = Literal["yaml", "json", "dotenv", "ini", "binary"]

_LINE_FORMATS: dict[_Format, re.Pattern[bytes]] = {
    "dotenv": re.compile(rb"^sops_mac=", re.MULTILINE),
    "ini": re.compile(rb"^\[sops\]", re.MULTILINE),
}
_DIRECTIVE = re.compile(r"gitops/|argocd|helm\.sh|kapp")
_ASSIGNMENT = re.compile(r"^([^#;=\n]+=[ ]*)(.*)$", re.MULTILINE)
_IDENTITY = {("apiVersion",), ("kind",), ("type",), ("metadata", "name"), ("metadata", "namespace")}
# sops would contact these key services at an address that the file chooses, with the user's credentials.
_KEY_SERVICES = re.compile(rb"""(vault_address|vault_url|resource_id|arn|key_id)["']?\s*[:=]""")
_DOUBLE_SALT = os.urandom(16)
_UNKNOWN = object()


class RenderInput(NamedTuple):
    data: bytes
    double: bytes  # The same object as `data`, unless the file is secret.
    secrets: frozenset[str] = frozenset()  # The values to mask in error messages.

    @classmethod
    def plain(cls, data: bytes) -> RenderInput:
        return cls(data, data)

    @property
    def is_secret(self) -> bool:
        return self.data is not self.double


def secrets_of(inputs: Mapping[str, RenderInput]) -> set[str]:
    return {value for file in inputs.values() for value in file.secrets}


def sops_format(name: str, data: bytes) -> _Format | None:
    """Returns the `--input-type` for sops, or None if the file is not encrypted."""
    if not may_hold_ciphertext(data):
        return None
    for file_format, pattern in _LINE_FORMATS.items():
        if pattern.search(data):
            return file_format
    documents = [parsed.value for parsed in parse(data)[0]]
    if not any(dig(document, "sops", "mac") for document in documents):
        return None
    if set(documents[0] or ()) == {"data", "sops"} and not name.lower().endswith((".json", ".yaml", ".yml")):
        return "binary"
    return "json" if data.lstrip().startswith(b"{") else "yaml"


def load_input(name: str, data: bytes, build: BuildContext) -> RenderInput:
    if not (file_format := sops_format(name, data)):
        refuse_ciphertext(name, data)
        return RenderInput.plain(data)
    key = ("sops", data, key_of(dict(build.sops_keys)), build.has_own_keys)
    return build.memo.get(key, lambda: _decrypt_input(name, data, file_format, build))


def stand_in(value: Any, salt: bytes = _DOUBLE_SALT) -> Any:
    """Returns a fake value of the same type, valid as a name and as base64. Booleans stay: templates branch on them."""
    if isinstance(value, dict):
        return {key: stand_in(item, salt) for key, item in value.items()}
    if isinstance(value, list):
        return [stand_in(item, salt) for item in value]
    digest = hashlib.blake2b(encode(value), digest_size=10, key=salt).hexdigest()
    if isinstance(value, bool) or value is None or value == "":
        return value
    return f"seal{digest}" if isinstance(value, str) else 1 + int(digest, 16) % 65000


def is_stand_in(text: str) -> bool:
    return bool(re.fullmatch(r"seal[0-9a-f]{20}", text))


def _decrypt_input(name: str, data: bytes, file_format: _Format, build: BuildContext) -> RenderInput:
    plain, stand_in_salt = None, build.stand_in_salt
    try:
        if stand_in_salt is None or not _uses_key_service(data, file_format):
            plain = _decrypt(name, data, file_format, build.sops_keys, build.has_own_keys)
    except UnavailableError:
        if stand_in_salt is None:
            raise
    values: list[Any] = []

    def swapped(salt: bytes) -> bytes:
        def swap(cipher: str, value: Any) -> Any:
            values.append(value)
            if value is _UNKNOWN:
                # Without the key, the stand-in is derived from the ciphertext.
                number = int.from_bytes(hashlib.sha256(cipher.encode()).digest()[:7])
                value = number if cipher.endswith("type:int]") else cipher
            return stand_in(value, salt)

        if file_format in _LINE_FORMATS:
            return _swap_lines(data.decode(errors="backslashreplace"), plain, swap)
        if file_format == "binary":
            cipher = json.loads(data)["data"]
            return str(swap(cipher, _UNKNOWN if plain is None else plain.decode(errors="backslashreplace"))).encode()
        return _swap_documents(name, data, plain, swap)

    double = swapped(_DOUBLE_SALT)
    if stand_in_salt is not None or plain is None:
        # A stand-in that was made from ciphertext reveals nothing. Without a salt, its renders can be cached.
        return RenderInput(swapped(stand_in_salt if stand_in_salt and plain else b""), double)
    return RenderInput(plain, double, frozenset(str(value) for value in leaves(values)))


def _uses_key_service(data: bytes, file_format: _Format) -> bool:
    """Checks the parsed documents rather than their text, since a key can be spelt with escapes."""
    text = data if file_format in _LINE_FORMATS else encode([dig(document, "sops") for document in load_all(data)])
    return bool(_KEY_SERVICES.search(text.lower()))


def _decrypt(name: str, data: bytes, file_format: _Format, keys: Files, has_own_keys: bool) -> bytes:
    """`keys` is the data of a Secret, in the form that Flux reads."""
    hint = "Set SOPS_AGE_KEY_FILE, or import the PGP key"
    if not has_own_keys:
        hint = "A tenant has only the age or PGP keys in the Secret that decryption.secretRef names"
    no_key = NoKeyError(f"{name} is encrypted with SOPS, and no key here decrypts it. {hint}.")
    if not has_own_keys and (not keys or _uses_key_service(data, file_format)):
        raise no_key
    flags = ("--decrypt", "--input-type", file_format, "--output-type", file_format, "/dev/stdin")
    environment = {"SOPS_DISABLE_VERSION_CHECK": "1"}
    if age := [
        decode(text, f"the key {key} of the decryption Secret") for key, text in keys.items() if key.endswith(".agekey")
    ]:
        environment["SOPS_AGE_KEY"] = "\n".join(
            filter(None, (*age, (has_own_keys and os.environ.get("SOPS_AGE_KEY")) or ""))
        )
    if not has_own_keys:
        environment |= {"HOME": os.devnull, "GNUPGHOME": os.devnull, "PATH": os.environ.get("PATH", "")}
    run = partial(run_program, "sops", *flags, folder=Path("/"), stdin=data, inherits=has_own_keys)
    try:
        if pgp := [text for key, text in keys.items() if key.endswith(".asc") and b"BEGIN PGP MESSAGE" in data]:
            with suppress(ProgramError), _keyring(b"\n".join(pgp)) as home:
                return run(environment=environment | home)
        return run(environment=environment)
    except ProgramError as error:
        if "data key" in str(error):
            raise no_key from None
        is_damaged = "MAC" in str(error) or "decrypt" in str(error)
        cause = "it was edited without sops, or is damaged" if is_damaged else "sops rejects the file"
        raise ProgramError(f"{name} cannot be decrypted: {cause}") from None


@contextmanager
def _keyring(keys: bytes) -> Iterator[dict[str, str]]:
    """The environment for a GnuPG home that has only these keys. Its agent ends when the folder is removed."""
    with temp_folder({}, True) as folder:
        home = {"GNUPGHOME": str(folder)}
        run_program("gpg", "--batch", "--import", folder=folder, stdin=keys, environment=home)
        yield home


def _swap_lines(text: str, plain: bytes | None, swap: Callable[[str, Any], Any]) -> bytes:
    text = re.sub(r"^sops_.*\n?|^\[sops\]\n([^\[].*\n?|\n)*|^[#;].*\n", "", text, flags=re.MULTILINE)
    known = (
        iter(value for _, value in _ASSIGNMENT.findall(plain.decode(errors="backslashreplace"))) if plain else iter(())
    )

    def swap_line(match: re.Match[str]) -> str:
        value = next(known, _UNKNOWN)
        return f"{match[1]}{swap(match[2], value)}" if match[2].startswith(CIPHER) else match[0]

    return _ASSIGNMENT.sub(swap_line, text).encode()


def _swap_documents(name: str, data: bytes, plain: bytes | None, swap: Callable[[str, Any], Any]) -> bytes:
    def walk(cipher: Any, value: Any, steps: Steps, is_manifest: bool) -> Any:
        if isinstance(cipher, dict):
            known = value if isinstance(value, dict) else {}
            fields = ((key, item) for key, item in cipher.items() if steps or key != "sops")
            return {key: walk(item, known.get(key, _UNKNOWN), (*steps, key), is_manifest) for key, item in fields}
        if isinstance(cipher, list):
            items = [item for item in cipher if not str(item).endswith("type:comment]")]
            plains = value if isinstance(value, list) and len(value) == len(items) else [_UNKNOWN] * len(items)
            return [walk(item, value, (*steps, 0), is_manifest) for item, value in zip(items, plains, strict=True)]
        if not (isinstance(cipher, str) and cipher.startswith(CIPHER)):
            return cipher
        is_directive = steps[:2] == ("metadata", "annotations") and _DIRECTIVE.match(str(steps[-1]))
        if not is_manifest or not (steps in _IDENTITY or is_directive):
            return swap(cipher, value)
        if value is _UNKNOWN:
            raise NoKeyError(f"{name} is encrypted with SOPS, its kind and name too, and no key here decrypts it.")
        return value

    ciphers, plains = load_all(data), load_all(plain or b"")
    plains = plains if len(plains) == len(ciphers) else [_UNKNOWN] * len(ciphers)
    pairs = zip(ciphers, plains, strict=True)
    documents = (walk(cipher, value, (), bool(dig(cipher, "apiVersion"))) for cipher, value in pairs)
    text = "\n---\n".join(json.dumps(document, ensure_ascii=False) for document in documents)
    return text.replace("{", "# Stand-ins\n{", 1).encode()
