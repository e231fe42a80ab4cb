"""Answers a chart's `lookup` from the cluster and from the objects in Git, and remembers what was asked."""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from gitops.core import hooks, metadata
from gitops.core.masking import is_secret, masked, secret_values
from gitops.errors import NotAllowedError, SourceError
from gitops.model import CONFIG_MAP, SECRET, GroupKind, Manifest, ObjectId, dig, group_of, same
from gitops.reconcile.diff.ignore_fields import IgnoreRule, ignored_paths, with_live_values
from gitops.reconcile.releases import HELM_SECRET_TYPE, PRIVATE_SECRET_TYPE, ReleaseId
from gitops.reconcile.schema.kinds import builtin_kinds, unknown_schema
from gitops.reconcile.target import TargetReader, Unreadable
from gitops.reconcile.tenancy import Tenancy
from gitops.render.helm.fields import ObjectKey
from gitops.render.helm.queries import Query
from gitops.render.sops import stand_in
from gitops.sources.cache import key_of

_BOOKKEEPING = ("resourceVersion", "managedFields", "generation", "creationTimestamp")

# The objects in Git that a query matches, other than those of the release that asks.
GitSearch = Callable[[Query, ReleaseId], list[Manifest]]


def id_of(query: Query) -> ObjectId:
    return ObjectId(group_of(query.api_version), query.kind, query.namespace, query.name)


class GitObjects:
    """What Git rendered in the last round. `search` is a GitSearch."""

    def __init__(self) -> None:
        self._by_kind: dict[GroupKind, list[tuple[Manifest, str, ReleaseId | None]]] = {}
        self._answered: dict[tuple[Query, ReleaseId], list[Manifest]] = {}

    def search(self, query: Query, asker: ReleaseId) -> list[Manifest]:
        found = []
        for manifest, namespace, release in self._by_kind.get(id_of(query).group_kind, ()):
            meta = manifest["metadata"]
            if release != asker and query.name in ("", meta["name"]) and query.namespace in ("", namespace):
                found.append(
                    {**manifest, "metadata": {**meta, "namespace": namespace}} if query.namespace else manifest
                )
        self._answered[query, asker] = found
        return found

    def learn(self, objects: Iterable[tuple[Manifest, str, ReleaseId | None]]) -> set[ReleaseId]:
        """Takes each object with its default namespace and its release. Returns those whose answers are now wrong."""
        if not self._answered:
            return set()
        answered, self._by_kind = self._answered, {}
        for manifest, namespace, release in objects:
            if not ((hook := hooks.hook_of(manifest)) and (hook.is_removed_on_success or hook.runs_on("delete"))):
                kind, namespace = ObjectId.of(manifest).group_kind, manifest["metadata"].get("namespace") or namespace
                self._by_kind.setdefault(kind, []).append((manifest, namespace, release))
        stale = {asked[1] for asked, found in list(answered.items()) if not same(found, self.search(*asked))}
        self._answered = {}
        return stale


class ObjectFinder(Struct, frozen=True):
    """One cluster's objects as they will be once Git is applied, as far as that is known."""

    cluster: TargetReader | None = None
    in_git: GitSearch = lambda query, asker: []
    ignore: Sequence[IgnoreRule] = ()
    live: dict[Query, list[Manifest]] = {}
    tenancy: Tenancy | None = None

    def find(self, query: Query, asker: ReleaseId) -> list[Manifest]:
        self._check_allowed(query)
        found = {_place(live, query): live for live in self._read(query)}
        for manifest in self.in_git(query, asker):
            place = _place(manifest, query)
            found[place] = self.as_applied(manifest, found.get(place))
        return [found[place] for place in sorted(found)]

    def as_applied(self, manifest: Manifest, live: Manifest | None) -> Manifest:
        """What the server adds to any other kind cannot be foreseen, so there the live object is taken if it exists."""
        if live is None:
            return {"type": "Opaque", **manifest} if is_secret(manifest) else manifest
        if (id := ObjectId.of(live)).group_kind not in (SECRET, CONFIG_MAP) or metadata.is_create_only(manifest):
            return live
        result = {**live, "data": {**live.get("data", {}), **manifest["data"]}} if manifest.get("data") else live
        result = with_live_values(result, live, ignored_paths(id, self.ignore), unknown_schema())
        hidden = metadata.annotation(manifest, metadata.HIDDEN)
        return metadata.with_annotation(result, metadata.HIDDEN, hidden) if hidden else result

    def _check_allowed(self, query: Query) -> None:
        """Without a namespace, a lookup lists all of them."""
        if self.tenancy is None or not self.tenancy.limits:
            return
        kind = builtin_kinds().known.get(id_of(query).group_kind)
        is_cluster_scoped = not query.namespace and (query.name or (kind and not kind.namespaced))
        if not is_cluster_scoped and (refusal := self.tenancy.refusal_in(query.namespace or "(all)")):
            raise NotAllowedError(f"the chart looks up {query}, and {refusal}")

    def _read(self, query: Query) -> list[Manifest]:
        if self.cluster and query not in self.live:
            id = id_of(query)
            found: Any = (
                self.cluster.read({id: query.api_version})[id]
                if query.name
                else self.cluster.find(id.group_kind, id.namespace, query.api_version)
            )
            if isinstance(found, Unreadable):
                raise SourceError(f"the chart looks up {query}, which cannot be read: {found.why}")
            self.live[query] = found if isinstance(found, list) else [found] if found else []
        return self.live.get(query, [])


class Lookups(Struct):
    """The lookups of one release. `find` is a `Find`."""

    finder: ObjectFinder
    release: ReleaseId
    namespace: str  # The default one.
    # The release's Secrets as they are stored. Their generated values win over what someone has edited or deleted.
    stored: Mapping[ObjectKey, Manifest] = {}
    hidden: Collection[ObjectKey] = ()  # These are answered as absent.
    fixed: Mapping[Query, Manifest | None] = {}  # These get the answer that they had in an earlier render.
    answers: dict[Query, Manifest | None] = field(default_factory=dict)
    rotated: set[str] = field(default_factory=set)  # Live values under an `ignore` rule that replaced generated ones.

    def find(self, query: Query) -> Manifest | None:
        if query not in self.answers:
            self.answers[query] = self.fixed[query] if query in self.fixed else self._answer(query)
        return self.answers[query]

    def find_stand_in(self, query: Query) -> Manifest | None:
        """The same answer, with a stand-in for each secret value."""
        found = self.find(query)
        if found is None or query.name:
            return found and masked(found, _stand_in)
        return {**found, "items": [masked(item, _stand_in) for item in found["items"]]}

    def secret_values(self) -> set[str]:
        return {value for manifest in self._objects() for value in secret_values(manifest) if value}

    def key_of(self, query: Query) -> ObjectKey:
        id = id_of(query)
        return ObjectKey(id.group, id.kind, "" if id.namespace == self.namespace else id.namespace, id.name)

    def digest(self, query: Query, own: Collection[ObjectKey], with_uid: bool) -> str:
        """Of the answer as it is now. The release's own objects and all stored state are left out, or it would loop."""
        contents = []
        for manifest in self.finder.find(query, self.release):
            is_state = metadata.inventory_project(manifest["metadata"]) or _is_release(manifest)
            if not is_state and ObjectKey.of(manifest, self.namespace) not in own:
                meta = {key: value for key, value in manifest["metadata"].items() if key not in _BOOKKEEPING}
                notes = {
                    key: text for key, text in meta.get("annotations", {}).items() if not key.startswith("gitops/")
                }
                meta |= {"annotations": notes} if with_uid else {"annotations": notes, "uid": None}
                contents.append({**manifest, "metadata": meta})
        return key_of(contents)

    def given_data(self, query: Query) -> Manifest:
        """The data of a Secret or a ConfigMap, without what a chart has generated, which differs between renders."""
        is_data = query.name and id_of(query).group_kind in (SECRET, CONFIG_MAP)
        if not (found := self.finder.find(query, self.release) if is_data else []):
            return {}
        generated = _generated_keys([*self.finder.in_git(query, self.release), *found][0])
        return {key: text for key, text in (found[0].get("data") or {}).items() if key not in generated}

    def _objects(self) -> list[Manifest]:
        answers = ((query, found) for query, found in self.answers.items() if found)
        return [manifest for query, found in answers for manifest in ([found] if query.name else found["items"])]

    def _answer(self, query: Query) -> Manifest | None:
        found = self.finder.find(query, self.release)
        if not query.name:
            items = [item for item in found if ObjectKey.of(item, self.namespace) not in self.hidden]
            return {"apiVersion": query.api_version, "kind": f"{query.kind}List", "metadata": {}, "items": items}
        key, live = self.key_of(query), next(iter(found), None)
        if key in self.hidden:
            return None
        if (stored := self.stored.get(key)) is None:
            return live
        generated = {key: stored["data"][key] for key in _generated_keys(stored)}
        if live is None:
            placed = {**stored, "metadata": {**stored["metadata"], "namespace": query.namespace}}
            return self.finder.as_applied(placed, None) if generated else None
        answer = self.finder.as_applied({**stored, "data": generated}, live)
        rotated = (dig(answer, "data", key) or "" for key in generated if dig(answer, "data", key) != generated[key])
        self.rotated.update(filter(None, (base64.b64decode(text).decode(errors="replace") for text in rotated)))
        return answer


def _stand_in(value: Any) -> Any:
    """A template may parse a key or a certificate, so those get real ones."""
    text = stand_in(str(value)).encode()
    with suppress(ValueError):
        if (plain := base64.b64decode(str(value))).startswith(b"-----BEGIN"):
            from gitops.render.helm.credentials import throwaway_pair

            certificate, key = throwaway_pair()
            text = certificate if plain.startswith(b"-----BEGIN CERTIFICATE") else key
    return base64.b64encode(text).decode() if value else value


def _place(manifest: Manifest, query: Query) -> tuple[str, str]:
    return query.namespace or manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def _generated_keys(manifest: Manifest) -> list[str]:
    return [str(path[-1]) for path in metadata.paths_in(manifest, metadata.GENERATED)]


def _is_release(manifest: Manifest) -> bool:
    return is_secret(manifest) and dig(manifest, "type") in (HELM_SECRET_TYPE, PRIVATE_SECRET_TYPE)
