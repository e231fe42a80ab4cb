"""Applies, deletes and orphans objects. Secret values are redacted from its errors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from gitops.core import metadata
from gitops.core.masking import redact
from gitops.errors import ObjectError
from gitops.model import CRD, Manifest, ObjectId, dig, same
from gitops.reconcile.diff.field_ownership import at_own_version, disowned, handed_to, sole_ownership, taken_over
from gitops.reconcile.diff.ignore_fields import with_live_values
from gitops.reconcile.diff.managed_fields import entries_of
from gitops.reconcile.diff.prediction import merged
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.cleanup import cleaned, may_need_cleaning
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.schema.validation import schema_errors
from gitops.reconcile.target import Write
from gitops.targets.cluster.client import ApiError, Reply
from gitops.targets.cluster.reader import ClusterReader

APPLY = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
_CONFLICT_RETRIES = 10
_UNDECODABLE = re.compile(r"failed to create typed patch object|is invalid: patch: |cannot be handled as a")
_DESIRED_METADATA = ("labels", "annotations", "ownerReferences", "finalizers")
# Server-side apply has no "only if absent". A create ignores this version, and any existing object conflicts with it.
_NO_SUCH_VERSION = "1"


class ClusterWriter(ClusterReader):
    def prepared(self, write: Write) -> Write:
        """The write with a manifest that the server takes. A create may not have looked its schema up yet."""
        schema, manifest = write.schema, write.manifest
        if schema is unknown_schema() and may_need_cleaning(manifest):
            schema = self.schema(manifest["apiVersion"], write.id.kind)
        result = cleaned(manifest, schema)
        return replace(write, manifest=result.manifest, schema=schema, has_repeated_keys=result.has_repeated_keys)

    def patch(self, id: ObjectId, api_version: str, content_type: str, body: Any, dry_run: bool = False) -> Reply:
        # An apply rejects unknown fields anyway. Strict would parse it again to find duplicate keys, which dicts lack.
        query = _query(dry_run) | ({"force": "true", "fieldValidation": "Ignore"} if content_type == APPLY else {})
        path = self._discovery.object_path(id, api_version)
        return self._client.request("PATCH", path, query, body, content_type=content_type, locked=not dry_run)

    def create(self, write: Write, dry_run: bool = False) -> Reply:
        id, manifest = write.id, write.manifest
        if not write.has_repeated_keys:
            manifest = manifest if dry_run else _at_version(manifest, _NO_SUCH_VERSION)
            return self.patch(id, manifest["apiVersion"], APPLY, manifest, dry_run)
        return self.post(write, dry_run)

    def post(self, write: Write, dry_run: bool = False) -> Reply:
        collection = self._discovery.object_path(write.id, write.manifest["apiVersion"]).rpartition("/")[0]
        return self._client.request("POST", collection, _query(dry_run), write.manifest, locked=not dry_run)

    def merge(self, write: Write, manifest: Manifest, live: Manifest, dry_run: bool = False) -> Reply:
        """Does the merge of a server-side apply here, and sends its result."""
        patch = list(_json_patch(live, merged(live, manifest, write.schema, taken_over(live, write))))
        version = {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]}
        return self.patch(write.id, live["apiVersion"], JSON_PATCH, patch if dry_run else [version, *patch], dry_run)

    def read_at(self, id: ObjectId, api_version: str) -> Manifest | None:
        """None if that version is not served, or cannot be read."""
        with suppress(ObjectError):
            return self._get_live(id, api_version)
        return None

    def apply(self, write: Write) -> Manifest:
        write, to_redact = self.prepared(write), [write.manifest]
        try:
            live = self._create(write, to_redact) if write.creating else self._update(write, to_redact)
            if write.disowned:
                live = (
                    self._retrying(
                        write, to_redact, lambda live: self._set_managed_fields(write, live, disowned(live, write))
                    )
                    or live
                )
        except ObjectError as error:
            raise ObjectError(redact(explain_error(error, write), *to_redact), error.reason) from None
        if write.id.group_kind == CRD:
            self._discovery.add_crd(live)
        return live

    def resize_claim(self, id: ObjectId, size: str, owner: ObjectId) -> None:
        try:
            self.patch(id, "v1", MERGE_PATCH, {"spec": {"resources": {"requests": {"storage": size}}}})
        except ApiError as error:
            if not error.is_not_found:
                raise ObjectError(f"{id} cannot be resized: {error}", error.reason) from None

    def delete_without_dependents(self, planned: ObjectMeta) -> bool:
        return self._delete(planned, "Orphan")

    def delete(self, planned: ObjectMeta) -> bool:
        return self._delete(planned, "Background")

    def _delete(self, planned: ObjectMeta, propagation: str) -> bool:
        def attempt(version: str) -> bool:
            preconditions = {"uid": planned.uid, "resourceVersion": version}
            reply = self._client.delete(
                self._discovery.object_path(planned.id), preconditions, propagation, locked=True
            )
            return reply.get("kind") == "Status"

        return self._retry_while_ours(planned, attempt)

    def orphan(self, planned: ObjectMeta) -> None:
        def attempt(version: str) -> bool:
            meta = {"resourceVersion": version, "annotations": {metadata.OWNER: None}}
            return bool(self.patch(planned.id, "", MERGE_PATCH, {"metadata": meta}))

        self._disown(planned, attempt)

    def hand_over(self, planned: ObjectMeta, manager: str) -> None:
        def attempt(version: str) -> bool:
            if (live := self._get_live(planned.id)) is None:
                return True
            ours = (metadata.OWNER, metadata.HIDDEN, metadata.GENERATED, metadata.PRE_WAVE)
            meta: Manifest = {"resourceVersion": version, "annotations": dict.fromkeys(ours)}
            if entries := handed_to(manager, live):
                meta["managedFields"] = entries
            return bool(self.patch(planned.id, "", MERGE_PATCH, {"metadata": meta}))

        self._disown(planned, attempt)

    def _disown(self, planned: ObjectMeta, attempt: Callable[[str], bool]) -> None:
        try:
            self._retry_while_ours(planned, attempt)
        except ObjectError as error:
            live = self._get_live(planned.id) if error.reason == "Changed" else None
            if live is None or metadata.owner_project(live["metadata"], planned.id) == planned.project:
                raise

    def _retry_while_ours(self, planned: ObjectMeta, attempt: Callable[[str], bool]) -> bool:
        """Retries a conflict that a status update caused, but leaves an object alone once someone else claims it."""
        current = planned
        for _ in range(_CONFLICT_RETRIES):
            try:
                return attempt(current.version)
            except ApiError as error:
                if error.is_not_found:
                    return True
                if not error.is_conflict:
                    raise
            live = self._get_live(planned.id)
            if live is None or live["metadata"]["uid"] != planned.uid:
                return True
            current = summarise(live["metadata"], planned.id)
            if current.deleting:
                return False
            if _claims_on(current) != _claims_on(planned):
                raise ObjectError("its owner or keep annotation has changed since the plan, so it stays", "Changed")
        raise ObjectError("something else keeps changing it", "Conflict")

    def _create(self, write: Write, to_redact: list[Manifest]) -> Manifest:
        try:
            return self.create(write).body
        except ApiError as error:
            if not error.is_conflict or (live := self._get_live(write.id, write.manifest["apiVersion"])) is None:
                raise
        if write.create_only:
            return live
        if metadata.annotation(live, metadata.OWNER) != metadata.annotation(write.manifest, metadata.OWNER):
            raise ObjectError("something else has created it since the plan. Apply again to adopt it.", "Changed")
        return self._update(write, to_redact)

    def _update(self, write: Write, to_redact: list[Manifest]) -> Manifest:
        try:
            return self._update_once(write, to_redact)
        except ApiError as error:
            if not error.is_unconvertible:
                raise

        def relabel(live: Manifest) -> Manifest:
            return self._set_managed_fields(write, live, at_own_version(live, entries_of(live)))

        self._retrying(write, to_redact, relabel)
        return self._update_once(write, to_redact)

    def _update_once(self, write: Write, to_redact: list[Manifest]) -> Manifest:
        needs_live = write.ignored or write.takes_over or write.adopting or write.has_repeated_keys
        if needs_live and (live := self._retrying(write, to_redact, partial(self._update_from, write))):
            return live
        return self.create(write).body if write.has_repeated_keys else self._send(write, write.manifest)

    def _retrying(
        self, write: Write, to_redact: list[Manifest], edit: Callable[[Manifest], Manifest]
    ) -> Manifest | None:
        """Reads the object and edits it, until there is no conflict. None if it does not exist."""
        for _ in range(_CONFLICT_RETRIES):
            if (live := self._get_live(write.id, write.manifest["apiVersion"])) is None:
                return None
            to_redact.append(live)
            try:
                return edit(live)
            except ApiError as error:
                if not error.is_conflict:
                    raise
        raise ObjectError("something else keeps changing it", "Conflict")

    def _update_from(self, write: Write, live: Manifest) -> Manifest:
        manifest = with_live_values(write.manifest, live, write.ignored, write.schema)
        if write.takes_over and (entries := taken_over(live, write)):
            live = self._set_managed_fields(write, live, entries)
        if write.has_repeated_keys:
            live = self.merge(write, manifest, live).body
        else:
            # Without this precondition, a copied live value could undo a change made since it was read.
            live = self._send(
                write, _at_version(manifest, live["metadata"]["resourceVersion"]) if write.ignored else manifest
            )
        # When the server removes the last field of a map, it removes the map too, although we sent it.
        if (
            write.takes_over
            and not write.has_repeated_keys
            and _lacks_empty_map(live.get("spec"), manifest.get("spec"))
        ):
            live = self._send(write, _at_version(manifest, live["metadata"]["resourceVersion"]))
        if write.adopting and (entries := sole_ownership(live)):
            live = self._set_managed_fields(write, live, entries)
        return live

    def _set_managed_fields(self, write: Write, live: Manifest, entries: list[Manifest]) -> Manifest:
        def send(entries: list[Manifest], dry_run: bool = False) -> Manifest:
            meta = {"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]}
            return self.patch(write.id, live["apiVersion"], MERGE_PATCH, {"metadata": meta}, dry_run).body

        # If the server cannot convert the object to the version of one entry, it silently drops them all.
        has_other_versions = any(entry.get("apiVersion") != live["apiVersion"] for entry in entries)
        is_unconvertible = has_other_versions and not entries_of(send(entries, dry_run=True))
        return send(at_own_version(live, entries) if is_unconvertible else entries)

    def _send(self, write: Write, manifest: Manifest) -> Manifest:
        return self.patch(write.id, manifest["apiVersion"], APPLY, manifest).body

    def _get_live(self, id: ObjectId, api_version: str = "") -> Manifest | None:
        return self._client.get_or_none(self._discovery.object_path(id, api_version))


def _claims_on(live: ObjectMeta) -> object:
    return live.project, live.kept, live.tool, live.delete_option


def _query(dry_run: bool) -> dict[str, str]:
    return {"fieldManager": metadata.FIELD_MANAGER, "fieldValidation": "Strict"} | (
        {"dryRun": "All"} if dry_run else {}
    )


def explain_error(error: ObjectError, write: Write) -> str:
    """The server describes a misspelt field or a wrong type in terms of its Go code, so use our own message."""
    faults = schema_errors(write.manifest, write.schema) if _UNDECODABLE.search(str(error)) else ()
    return " ".join(message for _, message in faults) or str(error)


def _at_version(manifest: Manifest, version: str) -> Manifest:
    return {**manifest, "metadata": {**manifest["metadata"], "resourceVersion": version}}


def _lacks_empty_map(live: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return False
    if not wanted:
        return live is None
    return any(_lacks_empty_map(dig(live, key), child) for key, child in wanted.items())


def _json_patch(live: Manifest, wanted: Manifest) -> Iterator[Manifest]:
    top_level = [(name,) for name in {**live, **wanted} if name != "metadata"]
    for keys in [*top_level, *(("metadata", name) for name in _DESIRED_METADATA)]:
        path = "".join(f"/{key.replace('~', '~0').replace('/', '~1')}" for key in keys)
        old, new = dig(live, *keys), dig(wanted, *keys)
        if not same(old, new):
            yield {"op": "remove", "path": path} if new is None else {"op": "add", "path": path, "value": new}
