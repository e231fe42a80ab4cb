"""Why a deploy fails an App: for a field that nothing reads, for a guess, or because Flux or Argo CD would fail too."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core import metadata
from gitops.core.fieldpath import Steps
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem, UncheckedError
from gitops.model import Document, Location, ObjectId, dig, is_tool_kind
from gitops.readers.fields import unread_fields
from gitops.readers.flux.outcomes import undecrypted, without_namespace
from gitops.readers.index import Index
from gitops.readers.installation import misspelt_kind
from gitops.readers.nodes import Node
from gitops.readers.objects import APP_PROJECT, APPLICATION, KUSTOMIZATION, NotExpandedError, kind_of
from gitops.readers.shapes import malformed
from gitops.reconcile.schema.kinds import Kinds
from gitops.sources.parse import parse

REFUSED = "Unsupported"
_REMEDIES = {
    "verify": "Remove it, or convert the repository and give the App's source a verify key.",
    "proxySecretRef": "Remove it, and set HTTPS_PROXY for gitops.",
    "readyExpr": "Remove it. The App then waits until the other one is ready.",
    "disableWaitForJobs": "Remove it, or set disableWait.",
    "configMapRef": "Use kubeConfig.secretRef.",
    "steps": "Give each step a ResourceSet of its own, and order them with dependsOn.",
}


def refuse_unread_fields(node: Node) -> None:
    """Checks the deployer, and each source that it uses."""
    context = node.context
    if not context.reads_policy:
        return
    for document in (None, *(provided.document for provided in context.objects_read)):
        manifest = (document or node.document).manifest
        if manifest["kind"] == "ArtifactGenerator":
            continue  # It is read only to see whether it makes this node's artifact.
        for path, steps, _ in unread_fields(manifest):
            what = f"{path} of its {manifest['kind']}" if document else path
            remedy = _REMEDIES.get(path.rpartition(".")[2], "Remove it.")
            context.refuse(what, remedy, *steps, document=document)
        if manifest["kind"] != APP_PROJECT[1]:  # It may be another Application's.
            for steps, message in malformed(manifest):
                context.reject(message, *steps, document=document)
        for hidden in metadata.paths_in(manifest, metadata.HIDDEN):
            if hidden[:2] in (("spec", "url"), ("spec", "endpoint")) or hidden[-1] == "repoURL":
                remedy = "Addresses are shown and recorded. Take it from a ConfigMap, and keep logins in a Secret."
                what = f"a secret value in the {hidden[-1]} of its {manifest['kind']}"
                context.refuse(what, remedy, "spec", document=document)
    if context.is_deploy and node.kind == KUSTOMIZATION and dig(node.document.manifest, "spec", "prune") is None:
        context.reject("spec.prune is required. Set it to true or false", "spec")


def problems_of(node: Node, kinds: Kinds) -> list[Problem]:
    """None of them names the App."""
    index = node.context.index
    refused = []
    for what, remedy, field, document, reason in node.context.refusals:
        location = locate(index, document or node.document, field)
        refused.append(Problem(reason or REFUSED, remedy if reason else f"{what} is not supported. {remedy}", location))
    found = refused or list(_failures(node)) or list(_rejections(node, kinds))
    return [
        problem if problem.location else replace(problem, location=locate(index, node.document)) for problem in found
    ]


def _failures(node: Node) -> Iterator[Problem]:
    context = node.context
    if node.missing and not context.index.project.options.base:
        sources = listed(node.missing, 3)
        if context.lookup.read_live:
            yield Problem(
                "SourceUnreadable", f"its variables come from {sources}, which is in neither Git nor the cluster"
            )
        else:
            message = f"its variables come from {sources}, which is not in Git, and there is no cluster to read it from"
            yield Problem(UncheckedError.reason, message)
    elif node.output and node.output.contents.problems:
        for problem in node.output.contents.problems:
            location = None if problem.location == node.document.location else problem.location
            yield replace(problem, message=problem.message.removeprefix(f"{node.key.title}: "), location=location)
    elif node.problem:
        problem = node.problem
        # A review leaves out what it cannot translate. For a deploy, that is an error in the source.
        yield replace(problem, reason="InvalidApp") if problem.reason == NotExpandedError.reason else problem


def _rejections(node: Node, kinds: Kinds) -> Iterator[Problem]:
    """What renders, but Flux or Argo CD would not apply."""
    for manifest, location in node.documents:
        if node.tenancy and is_tool_kind(kind_of(manifest)):
            id = ObjectId.of(manifest)
            if refusal := node.tenancy.refusal_of(id := id._replace(namespace=id.namespace or node.provided[1])):
                yield Problem(WarningReason.NOT_ALLOWED, f"it may not deploy {id}: {refusal}", location)
        if meant := misspelt_kind(kind_of(manifest)):
            yield Problem("UnknownKind", f"{manifest['apiVersion']} has no kind {manifest['kind']}.{meant}", location)
    for notice in node.undefined_variables:
        remedy = "Define it, give it a default, or write $${ to keep the text."
        yield Problem(notice.reason, f"{notice.message.partition(', so')[0]}. {remedy}", notice.location)
    is_argo = node.kind == APPLICATION and not dig(node.document.manifest, "spec", "destination", "namespace")
    if (is_argo or node.kind == KUSTOMIZATION) and (ids := without_namespace(node, kinds)):
        remedy = f"Give it one, or set {'destination.namespace' if is_argo else 'targetNamespace'}."
        yield Problem("InvalidApp", f"{listed(sorted(ids), 3)} has no namespace. {remedy}")
    if node.kind == KUSTOMIZATION and (ids := undecrypted(node)):
        yield Problem("InvalidApp", f"{listed(sorted(ids), 3)} is encrypted. Set spec.decryption.provider: sops.")


def locate(index: Index, document: Document, field: Steps = ()) -> Location:
    """kustomize reports only an object's file. A field that a patch has added is placed at its nearest parent."""
    manifest, location = document
    written = parse(index.read(index.repository.path_of(location.file)), every_line=True)[0]
    same_kind = [each for each in written if dig(each.value, "kind") == manifest.get("kind")]
    same_name = [each for each in same_kind if dig(each.value, "metadata", "name") == manifest["metadata"]["name"]]
    if len(found := same_name or same_kind) != 1:
        return location
    lines = (found[0].lines.get(field[:length]) for length in range(len(field), 0, -1))
    return Location(location.file, next(filter(None, lines), found[0].line))
