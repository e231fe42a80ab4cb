"""What an apply would do: from a server-side dry run if possible, and otherwise from a local prediction."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gitops.core import fieldpath
from gitops.core.fieldpath import Item, Steps, value_at
from gitops.core.masking import redact
from gitops.core.structs import replace
from gitops.errors import ObjectError
from gitops.model import SERVICE, GroupKind, Manifest, ObjectId, dig, mappings, same
from gitops.reconcile.diff.field_ownership import moved_fields, stale_defaults, taken_over
from gitops.reconcile.diff.foreign_edits import edited_items, foreign_additions
from gitops.reconcile.diff.ignore_fields import with_live_values
from gitops.reconcile.diff.managed_fields import writers_of
from gitops.reconcile.diff.prediction import predicted
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.validation import immutable_changes
from gitops.reconcile.target import Preview, Unreadable, Write
from gitops.targets.cluster.client import ApiError
from gitops.targets.cluster.writer import APPLY, ClusterWriter, explain_error

_IMMUTABLE = re.compile(
    r"immutable|oldSelf|may not change once set|cannot change roleRef|updates to statefulset spec"
    r"|updates to \w+ are forbidden|(may not|cannot) be (changed|modified)|pod updates may not",
    re.IGNORECASE,
)
_NO_DRY_RUN = "does not support dry run"


class Previewer:
    def __init__(self, cluster: ClusterWriter, is_tenant: bool = False) -> None:
        """A tenant's account is the one that would apply, so a right that it lacks is a refusal."""
        self._cluster, self._is_tenant = cluster, is_tenant
        self._read_only: set[tuple[GroupKind, str, bool]] = set()  # Kind, namespace, and whether it is a create.

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        write = self._cluster.prepared(write)
        if live is not None:
            moved = moved_fields(live, write.adopting, partial(self._cluster.read_at, write.id))
            manifest = with_live_values(write.manifest, live, write.ignored, write.schema)
            edited = edited_items(live, manifest, write.schema, write.applied_fields)
            write = replace(write, displaced=(*stale_defaults(write.id, write.manifest, live), *moved, *edited))
        scope = (write.id.group_kind, write.id.namespace, live is None)
        if not ask_server or scope in self._read_only:
            return replace(_predict(write, live), read_only=scope in self._read_only)
        try:
            preview = self._dry_run(write, live)
        except ObjectError as error:
            if isinstance(error, ApiError) and error.is_rbac_denial and not self._is_tenant:
                self._read_only.add(scope)
                return replace(_predict(write, live), read_only=True)
            preview = _predict(write, live)
            if _NO_DRY_RUN not in str(error):
                preview = replace(preview, checked=True, immutable=(), refusal=explain_error(error, write))
                preview = replace(preview, may_pass_later=error.reason in ("InternalError", "ServerError"))
        warnings = tuple(redact(warning, write.manifest, live) for warning in preview.warnings)
        return replace(preview, refusal=redact(preview.refusal, write.manifest, live), warnings=warnings)

    def _dry_run(self, write: Write, live: Manifest | None) -> Preview:
        if live is None:
            reply = self._cluster.create(write, dry_run=True)
            return Preview(write, None, reply.body, checked=True, warnings=reply.warnings)
        # The server accepts an update that gives a headless Service an address, but leaves the Service headless.
        if write.id.group_kind == SERVICE and dig(live, "spec", "clusterIP") == "None":
            preview = _predict(write, live)
            if "spec.clusterIP" in preview.immutable:
                self._check_replacement(write, live)
                return replace(preview, checked=True)
        try:
            return self._dry_update(write, live)
        except ApiError as error:
            if error.status != 422 or not error.causes:
                raise
            if blocking := tuple(_unowned_fields(error, write, live)) or self._conflicting_edit(error, write, live):
                return self._dry_run(replace(write, displaced=write.displaced + blocking), live)
            # A typo also gives a 422. Replace only if every cause is an immutable field and the new object is valid.
            if not all(map(_says_immutable, error.causes)):
                raise
            self._check_replacement(write, live)
            preview = _predict(write, live)
            fields = preview.immutable or tuple(dict.fromkeys(str(cause.get("field")) for cause in error.causes))
            return replace(preview, checked=True, immutable=fields)

    def _conflicting_edit(self, error: ApiError, write: Write, live: Manifest) -> tuple[Steps, ...]:
        """Another client's field without which the server objects less, such as a `valueFrom` beside our `value`."""
        manifest = with_live_values(write.manifest, live, write.ignored, write.schema)
        causes = [cause for cause in error.causes if not _says_immutable(cause)]
        places = [re.sub(r"\[[^]]*\]", "", str(cause.get("field"))) for cause in causes]
        for steps in sorted(foreign_additions(live, manifest, write.schema), key=len, reverse=True):
            parent = ".".join(step for step in steps[:-1] if isinstance(step, str))
            if steps in write.displaced or not any(place.startswith(parent) for place in places):
                continue
            try:
                self._dry_update(replace(write, displaced=(*write.displaced, steps)), live)
            except ApiError as other:
                if other.status != 422 or not 0 < len(other.causes) < len(error.causes):
                    continue
            return (steps,)
        return ()

    def _dry_update(self, write: Write, live: Manifest) -> Preview:
        manifest, reply = with_live_values(write.manifest, live, write.ignored, write.schema), None
        write = replace(write, takes_over=taken_over(live, write) is not None)
        # A dry-run apply would keep the fields that we take over in order to remove. So dry-run our own merge.
        if not (write.takes_over or write.has_repeated_keys):
            try:
                reply = self._cluster.patch(write.id, manifest["apiVersion"], APPLY, manifest, dry_run=True)
            except ApiError as error:
                if not error.is_unconvertible:
                    raise
        reply = reply or self._cluster.merge(write, manifest, live, dry_run=True)
        return Preview(write, live, reply.body, True, same(manifest, write.manifest), warnings=reply.warnings)

    def _check_replacement(self, write: Write, live: Manifest) -> None:
        """Dry-runs a create under a random name. It has the length and form of the real name, so is equally valid."""
        prefix = re.sub(r"[a-z0-9]", lambda _: chr(ord("a") + os.urandom(1)[0] % 26), write.id.name[:8])
        name = prefix + write.id.name[8:]
        name = name if len(name) > 4 else f"{name}{os.urandom(3).hex()}"
        manifest = with_live_values(write.manifest, live, write.ignored, write.schema)
        probe = {**manifest, "metadata": {**manifest["metadata"], "name": name}}
        if write.id.group_kind == SERVICE and isinstance(probe.get("spec"), dict):
            probe["spec"] = _without_held_addresses(probe["spec"], live["spec"])
            self._check_address_is_free(probe["spec"])
        try:
            self._cluster.create(replace(write, id=write.id._replace(name=name), manifest=probe), dry_run=True)
        except ApiError as error:
            if error.causes and all(cause.get("field") == "metadata.name" for cause in error.causes):
                return
            message = str(error).replace(name, write.id.name)
            raise _cannot_replace(f"its replacement is refused: {message}") from None

    def _check_address_is_free(self, spec: Manifest) -> None:
        """A dry run checks that a node port is free, but not that a cluster IP is."""
        listed = spec.get("clusterIPs")
        addresses = [spec.get("clusterIP"), *(listed if isinstance(listed, list) else ())]
        wanted = {str(address) for address in addresses if address} - {"None"}
        found = self._cluster.find(SERVICE, "") if wanted else []
        if isinstance(found, Unreadable):
            raise _cannot_replace(f"its new address may be taken: {found.why}")
        for service in found:
            for address in wanted.intersection(service["spec"].get("clusterIPs", ())):
                raise _cannot_replace(f"{ObjectId.of(service)} has {address}")


def _cannot_replace(cause: str) -> ObjectError:
    return ObjectError(f"it would have to be replaced, but {cause}", "Invalid")


def _predict(write: Write, live: Manifest | None) -> Preview:
    if live is None:
        return Preview(write, None, canonical(write.manifest, write.schema), checked=False)
    manifest = with_live_values(write.manifest, live, write.ignored, write.schema)
    entries = taken_over(live, write)
    before = canonical(live, write.schema, defaults=True)
    after = predicted(live, manifest, write.schema, entries)
    write = replace(write, takes_over=entries is not None)
    return Preview(write, before, after, False, same(manifest, write.manifest), immutable_changes(before, after))


def _unowned_fields(error: ApiError, write: Write, live: Manifest) -> Iterator[Steps]:
    """The rejected fields that Git does not set and no manager owns. They are defaults that are no longer valid."""
    for cause in error.causes:
        if cause.get("reason") == "FieldValueForbidden" and not _says_immutable(cause):
            with suppress(ValueError):
                path = fieldpath.parse(str(cause.get("field")))
                steps = tuple(int(step.label) if isinstance(step, Item) else step for step in path)
                is_default = value_at(live, steps) is not None and not writers_of(live, steps)
                if is_default and value_at(write.manifest, steps) is None and steps not in write.displaced:
                    yield steps


def _without_held_addresses(spec: Manifest, old: Manifest) -> Manifest:
    """Drops the IPs and node ports that the old Service still holds. The error for those would hide any other."""
    held = {port.get("nodePort") for port in old.get("ports", ())}
    addresses = ("clusterIP", "clusterIPs", "healthCheckNodePort")
    result = {name: value for name, value in spec.items() if name not in addresses or value != old.get(name)}
    if "ports" in spec:
        result["ports"] = [
            {name: value for name, value in port.items() if name != "nodePort" or value not in held}
            for port in mappings(spec["ports"])
        ]
    return result


def _says_immutable(cause: Manifest) -> bool:
    """The reason ends the first line. A quoted value may come before it, and a diff of the object after it."""
    return bool(_IMMUTABLE.search(str(cause.get("message")).partition("\n")[0][-400:]))
