"""Repeatable stand-ins for random values and the clock, for a review or a state file. They never reach a cluster."""

from __future__ import annotations

import hashlib
import json
import re
import string
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gitops.core import hooks, metadata
from gitops.core.fieldpath import show
from gitops.core.masking import is_secret
from gitops.model import Document, dig, encode
from gitops.render.helm.calls import CERTIFICATES, DERIVED, NOW, Site, rewritten, sites_in
from gitops.render.helm.fields import fields_of
from gitops.sources.manifests import FileContents
from gitops.sources.temp_files import Files

_ALPHABETS = {"randNumeric": string.digits, "randAlpha": string.ascii_lowercase}
# They differ in every part of a date, from the year to the second.
_CLOCK, _LATER = "2001-01-01T01:01:01Z", "2002-02-02T02:02:02Z"
_REVISION = re.compile(rb"(?<![\w.$)])(?:[$\w.]*\.Release|\$\w+)?\.Revision\b(?=[^{}]*\}\})")
_PAIR = {"Cert": "CERTIFICATE", "Key": "PRIVATE KEY"}
_PROBE = "probe"

Render = Callable[[Files], FileContents]


def render_with_stand_ins(render: Render, files: Files, seed: str | None) -> FileContents:
    """Without a seed, the random values are real."""
    if seed is None:
        return render(rewritten(files, None))
    contents = render(rewritten(files, lambda site: _helper(site, seed)))
    if doubtful := [site for site in sites_in(files) if site.may_be_text]:
        texts = "".join(text for manifest, _ in contents.documents for _, text in fields_of(manifest))
        if are_text := [site.name for site in doubtful if site.helper in texts]:
            return render(rewritten(files, lambda site: _helper(site, seed), are_text))
    return contents


def mark_what_varies(contents: FileContents, render: Render, files: Files, marks_secrets: bool = True) -> None:
    """Renders the chart again as a later revision with other random values, and annotates what differs.

    A Secret gets the list of its generated keys. A Job that gets a new name in each revision may be replaced. Here it
    keeps one name, so it runs once for each change of its content.
    """
    manifests = [manifest for manifest, _ in contents.documents]
    has_jobs = any(manifest["kind"] in hooks.RUNS_TO_COMPLETION for manifest in manifests)
    later = {path: _REVISION.sub(b"987654", data) if has_jobs else data for path, data in files.items()}
    has_passwords = marks_secrets and any(map(is_secret, manifests))
    if contents.problems or (later == files and not ((has_jobs or has_passwords) and sites_in(files))):
        return
    others = dict(_by_origin(render_with_stand_ins(render, later, _PROBE).documents))
    for index, (origin, (manifest, location)) in enumerate(list(_by_origin(contents.documents))):
        other = others.get(origin, contents.documents[index]).manifest
        if has_passwords and is_secret(manifest):
            keys = (key for key, value in (manifest.get("data") or {}).items() if value != dig(other, "data", key))
            if paths := [show(("data", key)) for key in keys]:
                manifest = metadata.with_annotation(manifest, metadata.GENERATED, json.dumps(paths))
        is_plain_job = manifest["kind"] in hooks.RUNS_TO_COMPLETION and not hooks.hook_of(manifest)
        if is_plain_job and manifest["metadata"]["name"] != other["metadata"]["name"]:
            manifest = metadata.with_annotation(manifest, metadata.REPLACE, "allow")
        contents.documents[index] = Document(manifest, location)


def _by_origin(documents: Sequence[Document]) -> Iterator[tuple[object, Document]]:
    seen = Counter[tuple[str, str]]()
    for document in documents:
        seen[key := (document.location.file, document.manifest["kind"])] += 1
        yield (key, seen[key]), document


def _helper(site: Site, seed: str) -> str:
    """A value depends on the key that it is for, and not on its place, so that an edit nearby does not change it."""
    function, label = site.call.function, site.call.label
    # Two objects must not get one name.
    place = [site.file, site.repeat] if "name:" in label else []
    noise = hashlib.shake_256(encode([seed, function, label, place])).digest(64)
    digest = f"(toJson . | cat `{noise.hex()}` | sha256sum)"
    if function in CERTIFICATES:
        parts = (f'"{key}" (printf {json.dumps(_pem(kind, "%s"))} {digest})' for key, kind in _PAIR.items())
        return f"{{{{ dict {' '.join(parts)} | toJson }}}}"
    alphabet = _ALPHABETS.get(function, string.ascii_lowercase + string.digits)
    letters = "".join(alphabet[byte % len(alphabet)] for byte in noise)
    text = f"trunc (index . 1) (repeat (div (index . 1) 64 | add1 | int) `{letters}`)"
    return {
        NOW: _LATER if seed == _PROBE else _CLOCK,
        DERIVED: "{{ index . 1 }}",
        "shuffle": "{{ index . 1 }}",
        "uuidv4": str(uuid.UUID(bytes=noise[:16], version=4)),
        "genPrivateKey": _pem("PRIVATE KEY", noise.hex()[:64]),
        "randInt": f"{{{{ mod {int.from_bytes(noise[:6])} (sub (index . 2) (index . 1)) | add (index . 1) }}}}",
        "randBytes": f"{{{{ {text} | b64enc }}}}",
        "bcrypt": f"$2a$10${{{{ trunc 53 {digest} }}}}",
        "htpasswd": f"{{{{ index . 1 }}}}:$2a$10${{{{ trunc 53 {digest} }}}}",
        "encryptAES": f"{{{{ {digest} }}}}",
    }.get(function, f"{{{{ {text} }}}}")


def _pem(kind: str, content: str) -> str:
    return f"-----BEGIN {kind}-----\n{content}\n-----END {kind}-----\n"
