"""What an apply would do: by the server's dry run where one can be had, and otherwise by prediction."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from gitops.core import fieldpath
from gitops.core.fieldpath import Item, Steps, value_at
from gitops.core.masking import redact
from gitops.core.structs import replace
from gitops.errors import ObjectError
from gitops.model import SERVICE, GroupKind, Manifest, ObjectId, dig, mappings, same
from gitops.reconcile.diff.field_ownership import stale_defaults, taken_over
from gitops.reconcile.diff.ignore_fields import carrying
from gitops.reconcile.diff.managed_fields import field_set, writers_of
from gitops.reconcile.diff.prediction import merged, predicted
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.immutable import immutable_changes
from gitops.reconcile.target import Preview, Unreadable, Write
from gitops.targets.cluster.client import ApiError, Reply
from gitops.targets.cluster.reader import ClusterReader
from gitops.targets.cluster.writer import APPLY, JSON_PATCH, ClusterWriter, in_plain_words

_IMMUTABLE = re.compile(
    r"immutable|oldSelf|may not change once set|cannot change roleRef|updates to statefulset spec"
    r"|updates to \w+ are forbidden|(may not|cannot) be (changed|modified)|pod updates may not",
    re.IGNORECASE,
)
_NO_DRY_RUN = "does not support dry run"
_METADATA_OF_GIT = ("labels", "annotations", "ownerReferences", "finalizers")


class Previewer:
    def __init__(self, writer: ClusterWriter, reader: ClusterReader) -> None:
        self._writer, self._reader = writer, reader
        self._read_only: set[tuple[GroupKind, str, bool]] = set()

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        if live is not None:
            write = replace(write, claimed=tuple(stale_defaults(write.id, write.manifest, live)))
        scope = (write.id.group_kind, write.id.namespace, live is None)
        if not ask_server or scope in self._read_only:
            return replace(_predict(write, live), read_only=scope in self._read_only)
        try:
            preview = self._ask(write, live)
        except ObjectError as error:
            lacks_rights = isinstance(error, ApiError) and error.lacks_rights
            if lacks_rights:
                self._read_only.add(scope)
            preview = replace(_predict(write, live), read_only=lacks_rights)
            if not lacks_rights and _NO_DRY_RUN not in str(error):
                preview = replace(preview, checked=True, immutable=(), refusal=in_plain_words(error, write))
        warnings = tuple(redact(warning, write.manifest, live) for warning in preview.warnings)
        return replace(preview, refusal=redact(preview.refusal, write.manifest, live), warnings=warnings)

    def _ask(self, write: Write, live: Manifest | None) -> Preview:
        if live is None:
            reply = self._dry_apply(write, write.manifest)
            return Preview(write, None, reply.body, checked=True, warnings=reply.warnings)
        # The server would accept a headless Service that asks for an address, and leave it headless.
        if write.id.group_kind == SERVICE and dig(live, "spec", "clusterIP") == "None":
            preview = _predict(write, live)
            if "spec.clusterIP" in preview.immutable:
                self._prove_valid(write, live)
                return replace(preview, checked=True)
        try:
            return self._dry_update(write, live)
        except ApiError as error:
            if error.status != 422 or not error.causes:
                raise
            if blocking := tuple(_unowned_fields(error, write, live)):
                return self._ask(replace(write, claimed=write.claimed + blocking), live)
            # A 422 alone may be a typo. Every cause has to be an immutable field, and the new object has to be valid.
            if not all(_IMMUTABLE.search(str(cause.get("message"))[-400:]) for cause in error.causes):
                raise
            self._prove_valid(write, live)
            preview = _predict(write, live)
            fields = preview.immutable or tuple(dict.fromkeys(str(cause.get("field")) for cause in error.causes))
            return replace(preview, checked=True, immutable=fields)

    def _dry_update(self, write: Write, live: Manifest) -> Preview:
        manifest, entries = _prepared(write, live)
        if entries is None:
            reply = self._dry_apply(write, manifest)
        else:
            # A dry run of the apply would keep what the takeover is to remove. So merge here, and have that checked.
            patch = list(_patch_between(live, merged(live, manifest, write.shape, entries)))
            reply = self._writer.patch(write.id, live["apiVersion"], JSON_PATCH, patch, dry_run=True)
        write = replace(write, takes_over=entries is not None)
        return Preview(write, live, reply.body, True, same(manifest, write.manifest), warnings=reply.warnings)

    def _dry_apply(self, write: Write, manifest: Manifest) -> Reply:
        return self._writer.patch(write.id, manifest["apiVersion"], APPLY, manifest, dry_run=True)

    def _prove_valid(self, write: Write, live: Manifest) -> None:
        # The same length and form as the real name, so that it is valid just where that one is.
        name = (
            re.sub(r"[a-z0-9]", lambda _: chr(ord("a") + os.urandom(1)[0] % 26), write.id.name[:8]) + write.id.name[8:]
        )
        name = name if len(name) > 4 else f"{name}{os.urandom(3).hex()}"
        manifest = carrying(write.manifest, live, write.carried, write.shape)
        probe = {**manifest, "metadata": {**manifest["metadata"], "name": name}}
        if write.id.group_kind == SERVICE and isinstance(probe.get("spec"), dict):
            probe["spec"] = _without_held_addresses(probe["spec"], live["spec"])
            self._prove_address_free(probe["spec"])
        try:
            self._dry_apply(replace(write, id=write.id._replace(name=name)), probe)
        except ApiError as error:
            if error.causes and all(cause.get("field") == "metadata.name" for cause in error.causes):
                return
            message = str(error).replace(name, write.id.name)
            raise ObjectError(
                f"it would have to be replaced, and its replacement is refused: {message}", "Invalid"
            ) from None

    def _prove_address_free(self, spec: Manifest) -> None:
        """A dry run checks that a node port is free, and not that an address is."""
        listed = spec.get("clusterIPs")
        wanted = {
            str(address)
            for address in (spec.get("clusterIP"), *(listed if isinstance(listed, list) else ()))
            if address
        }
        found = self._reader.find(SERVICE, "") if wanted - {"None"} else []
        if isinstance(found, Unreadable):
            raise ObjectError(f"it would have to be replaced, and its new address may be taken: {found.why}", "Invalid")
        for service in found:
            for address in wanted.intersection(service["spec"].get("clusterIPs", ())) - {"None"}:
                raise ObjectError(f"it would have to be replaced, and {ObjectId.of(service)} has {address}", "Invalid")


def _prepared(write: Write, live: Manifest) -> tuple[Manifest, list[Manifest] | None]:
    entries = taken_over(live, write.adopting, field_set(write.claimed, live, write.shape))
    return carrying(write.manifest, live, write.carried, write.shape), entries


def _predict(write: Write, live: Manifest | None) -> Preview:
    if live is None:
        return Preview(write, None, canonical(write.manifest, write.shape), checked=False)
    manifest, entries = _prepared(write, live)
    before = canonical(live, write.shape, defaults=True)
    after = predicted(live, manifest, write.shape, entries)
    write = replace(write, takes_over=entries is not None)
    return Preview(write, before, after, False, same(manifest, write.manifest), immutable_changes(before, after))


def _unowned_fields(error: ApiError, write: Write, live: Manifest) -> Iterator[Steps]:
    """The fields in a refusal that Git does not set and nobody owns: defaults that no longer fit."""
    for cause in error.causes:
        if cause.get("reason") == "FieldValueForbidden" and not _IMMUTABLE.search(str(cause.get("message"))):
            with suppress(ValueError):
                steps = tuple(
                    int(s.label) if isinstance(s, Item) else s for s in fieldpath.parse(str(cause.get("field")))
                )
                is_default = value_at(live, steps) is not None and not writers_of(live, steps)
                if is_default and value_at(write.manifest, steps) is None and steps not in write.claimed:
                    yield steps


def _patch_between(live: Manifest, wanted: Manifest) -> Iterator[Manifest]:
    parts = [
        ((name,), f"/{name.replace('~', '~0').replace('/', '~1')}") for name in {**live, **wanted} if name != "metadata"
    ]
    for steps, path in [*parts, *((("metadata", name), f"/metadata/{name}") for name in _METADATA_OF_GIT)]:
        old, new = dig(live, *steps), dig(wanted, *steps)
        if not same(old, new):
            yield {"op": "remove", "path": path} if new is None else {"op": "add", "path": path, "value": new}


def _without_held_addresses(spec: Manifest, old: Manifest) -> Manifest:
    """The old Service still has them, and the refusal for that would hide any other."""
    held = {port.get("nodePort") for port in old.get("ports", ())}
    addresses = ("clusterIP", "clusterIPs", "healthCheckNodePort")
    result = {name: value for name, value in spec.items() if name not in addresses or value != old.get(name)}
    if "ports" in spec:
        result["ports"] = [
            {name: value for name, value in port.items() if name != "nodePort" or value not in held}
            for port in mappings(spec["ports"])
        ]
    return result
