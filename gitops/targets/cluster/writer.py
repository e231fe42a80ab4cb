"""The calls that change objects. No message that leaves here holds a Secret's value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gitops.core import marks
from gitops.core.masking import redact
from gitops.errors import ObjectError
from gitops.model import CRD, Manifest, ObjectId
from gitops.reconcile.diff.field_ownership import sole_ownership, taken_over
from gitops.reconcile.diff.ignore_fields import carrying
from gitops.reconcile.diff.managed_fields import field_set
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.validation import schema_faults
from gitops.reconcile.target import Write
from gitops.targets.cluster.client import ApiError, Client, Reply
from gitops.targets.cluster.discovery import Discovery

APPLY = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
_MERGE_PATCH = "application/merge-patch+json"
_CONFLICTS = 10
# An apply has no way to say "only if absent". But a create ignores this version, and no object is that old.
_NO_SUCH_VERSION = "1"


class ClusterWriter:
    def __init__(self, client: Client, discovery: Discovery, hold_lock: Callable[[], None]) -> None:
        self._client, self._discovery, self._hold_lock = client, discovery, hold_lock

    def patch(self, id: ObjectId, api_version: str, content_type: str, body: Any, dry_run: bool = False) -> Reply:
        query = {"fieldManager": marks.FIELD_MANAGER, "fieldValidation": "Strict"}
        # An apply refuses unknown fields anyway. Strict parses it again, for repeated keys that no dict has.
        query |= {"force": "true", "fieldValidation": "Ignore"} if content_type == APPLY else {}
        query |= {"dryRun": "All"} if dry_run else {}
        path = self._discovery.object_path(id, api_version)
        before = None if dry_run else self._hold_lock
        return self._client.request("PATCH", path, query, body, content_type=content_type, before=before)

    def apply(self, write: Write) -> Manifest:
        seen: list[Manifest] = []
        try:
            live = self._create(write) if write.creating else self._update(write, seen)
        except ObjectError as error:
            raise ObjectError(redact(in_plain_words(error, write), write.manifest, *seen), error.reason) from None
        if write.id.group_kind == CRD:
            self._discovery.learn(live)
        return live

    def delete(self, seen: ObjectMeta) -> bool:
        def attempt(current: ObjectMeta) -> bool:
            # Without a policy, a Job's Pods would be orphaned.
            options = {
                "propagationPolicy": "Background",
                "preconditions": {"uid": seen.uid, "resourceVersion": current.version},
            }
            path = self._discovery.object_path(seen.id)
            return (
                self._client.request("DELETE", path, body=options, before=self._hold_lock).body.get("kind") == "Status"
            )

        return self._while_unchanged(seen, attempt)

    def release(self, seen: ObjectMeta) -> None:
        def attempt(current: ObjectMeta) -> bool:
            meta = {"resourceVersion": current.version, "annotations": {marks.OWNER: None}}
            return bool(self.patch(seen.id, "", _MERGE_PATCH, {"metadata": meta}))

        try:
            self._while_unchanged(seen, attempt)
        except ObjectError as error:
            current = self._get(seen.id, "") if error.reason == "Changed" else None
            if current is None or marks.marked_project(current["metadata"], seen.id) == seen.project:
                raise

    def _while_unchanged(self, seen: ObjectMeta, attempt: Callable[[ObjectMeta], bool]) -> bool:
        """A conflict may be just a new status, or it may be someone claiming the object, and then it stays."""
        current = seen
        for _ in range(_CONFLICTS):
            try:
                return attempt(current)
            except ApiError as error:
                if error.is_absence:
                    return True
                if error.status != 409:
                    raise
            live = self._get(seen.id, "")
            if live is None or live["metadata"]["uid"] != seen.uid:
                return True
            current = summarise(live["metadata"], seen.id)
            if current.deleting:
                return False
            if (current.project, current.kept, current.tool) != (seen.project, seen.kept, seen.tool):
                raise ObjectError("its owner or its keep mark has changed since the plan, so it stays", "Changed")
        raise ObjectError("something else keeps changing it", "Conflict")

    def _create(self, write: Write) -> Manifest:
        id, manifest = write.id, write.manifest
        try:
            return self._send(write, _at_version(manifest, _NO_SUCH_VERSION))
        except ApiError as error:
            if error.status != 409 or (live := self._get(id, manifest["apiVersion"])) is None:
                raise
        if write.create_only:
            return live
        if marks.annotation(live, marks.OWNER) != marks.annotation(manifest, marks.OWNER):
            raise ObjectError("something else has created it since the plan. Apply again to adopt it.", "Changed")
        return self._send(write, manifest)

    def _update(self, write: Write, seen: list[Manifest]) -> Manifest:
        if not (write.carried or write.takes_over or write.adopting):
            return self._send(write, write.manifest)
        for _ in range(_CONFLICTS):
            live = self._get(write.id, write.manifest["apiVersion"])
            if live is None:
                return self._send(write, write.manifest)
            seen.append(live)
            try:
                return self._take_and_send(write, live)
            except ApiError as error:
                if error.status != 409:
                    raise
        raise ObjectError("something else keeps changing it", "Conflict")

    def _take_and_send(self, write: Write, live: Manifest) -> Manifest:
        claimed = field_set(write.claimed, live, write.shape)
        if write.takes_over and (entries := taken_over(live, write.adopting, claimed)):
            live = self._set_managers(write, live, entries)
        manifest = carrying(write.manifest, live, write.carried, write.shape)
        # The version keeps a carried value from undoing a change made since it was read.
        live = self._send(
            write, _at_version(manifest, live["metadata"]["resourceVersion"]) if write.carried else manifest
        )
        if write.adopting and (entries := sole_ownership(live)):
            live = self._set_managers(write, live, entries)
        return live

    def _set_managers(self, write: Write, live: Manifest, entries: list[Manifest]) -> Manifest:
        meta = {"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]}
        return self.patch(write.id, live["apiVersion"], _MERGE_PATCH, {"metadata": meta}).body

    def _send(self, write: Write, manifest: Manifest) -> Manifest:
        return self.patch(write.id, manifest["apiVersion"], APPLY, manifest).body

    def _get(self, id: ObjectId, api_version: str) -> Manifest | None:
        try:
            return self._client.get(self._discovery.object_path(id, api_version))
        except ApiError as error:
            if error.is_absence:
                return None
            raise


def in_plain_words(error: ObjectError, write: Write) -> str:
    """The server tells of a misspelt field or a wrong type in the terms of its Go code."""
    faults = schema_faults(write.manifest, write.shape) if "failed to create typed patch object" in str(error) else ()
    return " ".join(message for _, message in faults) or str(error)


def _at_version(manifest: Manifest, version: str) -> Manifest:
    return {**manifest, "metadata": {**manifest["metadata"], "resourceVersion": version}}
