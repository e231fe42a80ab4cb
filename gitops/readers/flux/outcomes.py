"""Where Flux will do something other than apply what a deployer renders."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator

from gitops.core.masking import is_secret
from gitops.core.wording import listed
from gitops.model import ObjectId, dig
from gitops.readers.nodes import Node
from gitops.readers.objects import DEPLOYERS, HELM_RELEASE, KUSTOMIZATION, is_source, section
from gitops.readers.paths import read_file
from gitops.reconcile.schema.identity import is_namespaced
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds
from gitops.sources.ciphertext import may_hold_ciphertext
from gitops.sources.parse import load_first
from gitops.sources.tree import is_within


def reinstall_cause(old: Node | None, new: Node) -> str:
    """Why Flux uninstalls the release before it installs it again, or ""."""
    if old is None or new.kind != HELM_RELEASE or not (old.chart and new.chart):
        return ""
    before, after = _release(old), _release(new)
    return ", ".join(f"{name} {before[name]} -> {after[name]}" for name in after if before[name] != after[name])


def not_applied(old: Node | None, new: Node, is_changed: Callable[[str], bool]) -> Iterator[str]:
    """Why Flux will not apply the change, or not all of it. What was wrong at the base already is left out."""
    if new.kind == KUSTOMIZATION:
        if ids := without_namespace(new) - without_namespace(old):
            yield f"Flux will refuse all of it: {listed(sorted(ids), 3)} has no namespace, nor a targetNamespace"
        if ids := undecrypted(new) - undecrypted(old):
            yield f"Flux will refuse all of it: {listed(sorted(ids), 3)} is encrypted, and it sets no spec.decryption"
    elif old and new.kind == HELM_RELEASE and _needs_new_version(new) and (folder := _own_chart(new)):
        is_edited = any(is_changed(path) and is_within(path, folder) for path in old.files | new.files)
        is_same_chart = folder == _own_chart(old) and _chart_spec(old) == _chart_spec(new) and old.chart == new.chart
        if is_edited and is_same_chart and _version(old, folder) == _version(new, folder):
            yield "Flux ignores edits to its chart without a new version, or reconcileStrategy: Revision"


def _needs_new_version(node: Node) -> bool:
    return node.app is not None and node.app.helm.upgrade_on == "version"


def _release(node: Node) -> dict[str, object]:
    assert node.app is not None and node.id is not None
    return {
        "release name": node.app.release_name,
        "namespace": node.app.namespace,
        "storage namespace": dig(node.document.manifest, "spec", "storageNamespace") or node.id.namespace,
        "chart": node.chart,
    }


def without_namespace(node: Node | None, kinds: Kinds | None = None) -> set[ObjectId]:
    """Flux has no default namespace. A custom kind counts only if its scope is certain."""
    kinds, ids = kinds or builtin_kinds(), (ObjectId.of(manifest) for manifest, _ in (node.documents if node else ()))
    return {
        id
        for id in ids
        if not id.namespace
        if id.group_kind in DEPLOYERS
        or is_source(id.group_kind)
        or (id.group_kind in kinds.known and is_namespaced(id.group_kind, kinds, False))
    }


def undecrypted(node: Node | None) -> set[ObjectId]:
    if node is None or node.app is None or node.app.source.remote or dig(node.document.manifest, "spec", "decryption"):
        return set()
    index, secrets = node.context.index, (document for document in node.documents if is_secret(document.manifest))
    files = ((manifest, index.read(index.repository.path_of(location.file))) for manifest, location in secrets)
    return {ObjectId.of(manifest) for manifest, data in files if may_hold_ciphertext(data)}


def _own_chart(node: Node) -> str:
    is_here = (
        node.app
        and not node.app.source.remote
        and not (node.translation.artifact and node.translation.artifact.is_generated)
    )
    return node.context.repository.path_of(node.app.source.path) if node.app and is_here else ""


def _chart_spec(node: Node) -> object:
    return section(node.document.manifest, "spec", "chart", "spec")


def _version(node: Node, folder: str) -> object:
    return dig(load_first(read_file(node.context.tree, posixpath.join(folder, "Chart.yaml")) or b""), "version")
