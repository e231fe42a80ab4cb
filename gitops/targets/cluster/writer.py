"""Applies, deletes and orphans objects. Secret values are redacted from its errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gitops.core import metadata
from gitops.core.masking import redact
from gitops.errors import ObjectError
from gitops.model import CRD, Manifest, ObjectId
from gitops.reconcile.diff.field_ownership import sole_ownership, taken_over
from gitops.reconcile.diff.ignore_fields import with_live_values
from gitops.reconcile.diff.managed_fields import field_set
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.validation import schema_errors
from gitops.reconcile.target import Write
from gitops.targets.cluster.client import ApiError, Reply
from gitops.targets.cluster.reader import ClusterReader

APPLY = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
_MERGE_PATCH = "application/merge-patch+json"
_CONFLICT_RETRIES = 10
# Server-side apply has no "only if absent". A create ignores this version, and any existing object conflicts with it.
_NO_SUCH_VERSION = "1"


class ClusterWriter(ClusterReader):
    def patch(self, id: ObjectId, api_version: str, content_type: str, body: Any, dry_run: bool = False) -> Reply:
        query = {"fieldManager": metadata.FIELD_MANAGER, "fieldValidation": "Strict"}
        # An apply rejects unknown fields anyway. Strict would parse it again to find duplicate keys, which dicts lack.
        query |= {"force": "true", "fieldValidation": "Ignore"} if content_type == APPLY else {}
        query |= {"dryRun": "All"} if dry_run else {}
        path = self._discovery.object_path(id, api_version)
        return self._client.request("PATCH", path, query, body, content_type=content_type, locked=not dry_run)

    def apply(self, write: Write) -> Manifest:
        to_redact = [write.manifest]
        try:
            live = self._create(write) if write.creating else self._update(write, to_redact)
        except ObjectError as error:
            raise ObjectError(redact(explain_error(error, write), *to_redact), error.reason) from None
        if write.id.group_kind == CRD:
            self._discovery.add_crd(live)
        return live

    def delete(self, planned: ObjectMeta) -> bool:
        def attempt(version: str) -> bool:
            preconditions = {"uid": planned.uid, "resourceVersion": version}
            reply = self._client.delete(self._discovery.object_path(planned.id), preconditions, locked=True)
            return reply.get("kind") == "Status"

        return self._retry_while_ours(planned, attempt)

    def orphan(self, planned: ObjectMeta) -> None:
        def attempt(version: str) -> bool:
            meta = {"resourceVersion": version, "annotations": {metadata.OWNER: None}}
            return bool(self.patch(planned.id, "", _MERGE_PATCH, {"metadata": meta}))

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
            if (current.project, current.kept, current.tool) != (planned.project, planned.kept, planned.tool):
                raise ObjectError("its owner or keep annotation has changed since the plan, so it stays", "Changed")
        raise ObjectError("something else keeps changing it", "Conflict")

    def _create(self, write: Write) -> Manifest:
        try:
            return self._send(write, _at_version(write.manifest, _NO_SUCH_VERSION))
        except ApiError as error:
            if not error.is_conflict or (live := self._get_live(write.id, write.manifest["apiVersion"])) is None:
                raise
        if write.create_only:
            return live
        if metadata.annotation(live, metadata.OWNER) != metadata.annotation(write.manifest, metadata.OWNER):
            raise ObjectError("something else has created it since the plan. Apply again to adopt it.", "Changed")
        return self._send(write, write.manifest)

    def _update(self, write: Write, to_redact: list[Manifest]) -> Manifest:
        needs_live = write.ignored or write.takes_over or write.adopting
        for _ in range(_CONFLICT_RETRIES):
            if not needs_live or (live := self._get_live(write.id, write.manifest["apiVersion"])) is None:
                return self._send(write, write.manifest)
            to_redact.append(live)
            try:
                return self._update_from(write, live)
            except ApiError as error:
                if not error.is_conflict:
                    raise
        raise ObjectError("something else keeps changing it", "Conflict")

    def _update_from(self, write: Write, live: Manifest) -> Manifest:
        if write.takes_over and (entries := managed_fields_for(write, live)):
            live = self._set_managed_fields(write, live, entries)
        manifest = with_live_values(write.manifest, live, write.ignored, write.schema)
        if write.ignored:
            # Without this precondition, a copied live value could undo a change made since it was read.
            manifest = _at_version(manifest, live["metadata"]["resourceVersion"])
        live = self._send(write, manifest)
        if write.adopting and (entries := sole_ownership(live)):
            live = self._set_managed_fields(write, live, entries)
        return live

    def _set_managed_fields(self, write: Write, live: Manifest, entries: list[Manifest]) -> Manifest:
        meta = {"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]}
        return self.patch(write.id, live["apiVersion"], _MERGE_PATCH, {"metadata": meta}).body

    def _send(self, write: Write, manifest: Manifest) -> Manifest:
        return self.patch(write.id, manifest["apiVersion"], APPLY, manifest).body

    def _get_live(self, id: ObjectId, api_version: str = "") -> Manifest | None:
        return self._client.get_or_none(self._discovery.object_path(id, api_version))


def managed_fields_for(write: Write, live: Manifest) -> list[Manifest] | None:
    """The `managedFields` to set before the apply, or None if no fields have to be taken over."""
    return taken_over(live, write.adopting, field_set(write.stale_defaults, live, write.schema))


def explain_error(error: ObjectError, write: Write) -> str:
    """The server describes a misspelt field or a wrong type in terms of its Go code, so use our own message."""
    faults = schema_errors(write.manifest, write.schema) if "failed to create typed patch object" in str(error) else ()
    return " ".join(message for _, message in faults) or str(error)


def _at_version(manifest: Manifest, version: str) -> Manifest:
    return {**manifest, "metadata": {**manifest["metadata"], "resourceVersion": version}}
