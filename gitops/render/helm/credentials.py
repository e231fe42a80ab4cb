"""Checks whether an old certificate or password hash can be kept, and makes a stand-in certificate and key."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import cache

import bcrypt
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gitops.core.clock import SYSTEM
from gitops.render.helm.draws import Draw

_BCRYPT_READS = 72  # Bytes of a password.


def is_same_certificate(draw: Draw, old: str, issuer: str, must_last: bool) -> bool:
    """It must have the same names, and be signed by `issuer`. With `must_last`, a third of its life must be left."""
    with suppress(ValueError, TypeError, InvalidSignature):
        new_one, old_one = map(_load, (json.loads(draw.value)["Cert"], old))
        if issuer:
            old_one.verify_directly_issued_by(_load(issuer))
        life = old_one.not_valid_after_utc - old_one.not_valid_before_utc
        if must_last and old_one.not_valid_after_utc - SYSTEM.now() < life / 3:
            return False
        if draw.function.endswith("WithKey") and new_one.public_key() != old_one.public_key():
            return False
        return _description(new_one) == _description(old_one)
    return False


def is_hash_of_same_password(draw: Draw, old: str) -> bool:
    *user, password = json.loads(draw.arguments)
    prefix = "".join(f"{name}:" for name in user)
    with suppress(ValueError):
        hashed = old.removeprefix(prefix).encode()
        return old.startswith(prefix) and bcrypt.checkpw(str(password).encode()[:_BCRYPT_READS], hashed)
    return False


@cache
def throwaway_pair() -> tuple[bytes, bytes]:
    """A CA's certificate and key in PEM, which stand in for real ones."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=stand-in")
    time = SYSTEM.now()
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, time, time)
    certificate = builder.add_extension(x509.BasicConstraints(True, None), True).sign(key, SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM), private


def _load(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def _description(certificate: x509.Certificate) -> object:
    names = [found.value for found in certificate.extensions if isinstance(found.value, x509.SubjectAlternativeName)]
    days = round((certificate.not_valid_after_utc - certificate.not_valid_before_utc).total_seconds() / 86400)
    return certificate.subject, names, days
