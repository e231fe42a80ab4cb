"""Expands a ResourceSet of the Flux Operator, with the inputs that are in Git."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from itertools import product
from typing import Any

import yaml

from gitops.errors import Cause
from gitops.model import Document, Location, Manifest, ObjectId, dig, group_of, mappings
from gitops.readers.go_templates import STRING, run_templates, with_functions
from gitops.readers.nodes import NodeContext
from gitops.readers.objects import INPUT_PROVIDER, NotExpandedError, as_text, label_selector, section
from gitops.render.post_processing import post_process
from gitops.sources.manifests import is_manifest
from gitops.sources.parse import parse

_TOKEN = re.compile(rf"(<<(?:-\s)?)(/\*.*?\*/|(?:{STRING}|[^\"`])*?)((?:\s-)?>>)|\{{+", re.DOTALL)
_INPUTS = re.compile(rf"{STRING}|(?<![\w.$])inputs\b((?:\.\w+)*)")
_FUNCTIONS = {"slugify": "flux-slugify", "toYaml": "flux-toYaml", "mustToYaml": "flux-toYaml"}
_COPIES = frozenset(f"fluxcd.controlplane.io/{name}" for name in ("copyFrom", "convertKubeConfigFrom", "checksumFrom"))
_MAX_PERMUTATIONS = 10_000


class _TemplateDumper(yaml.SafeDumper):
    """Serializes a resource into a template as the operator does, with multi-line strings in block style."""


_TemplateDumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def expand_resource_set(id: ObjectId, manifest: Manifest, context: NodeContext) -> list[Manifest]:
    """If two objects have the same ID, the first is kept."""
    spec, inputs = section(manifest, "spec"), _inputs(id, manifest, context)
    if not inputs and spec.get("inputsFrom"):
        return []
    templates = [_to_helm(template) for step in mappings(spec.get("steps")) or [spec] for template in _templates(step)]
    results = run_templates(templates, [{"inputs": values} for values in inputs or [{}]], context.build.memo)
    objects: dict[str, Document] = {}
    for generated in (found for texts in zip(*results, strict=True) for text in texts for found in _objects_in(text)):
        meta = generated["metadata"]
        if dig(meta, "annotations", "fluxcd.controlplane.io/reconcile") != "disabled":
            key = (group_of(str(generated["apiVersion"])), generated["kind"], meta.get("namespace"), meta.get("name"))
            objects.setdefault(repr(key), Document(generated, Location("")))
    for generated, _ in objects.values():
        for mark in _COPIES.intersection(section(generated, "metadata", "annotations")):
            context.refuse(
                f"the annotation {mark}",
                f"Write the data of {generated['kind']} {generated['metadata'].get('name')} in Git.",
            )
    if spec.get("inputsFrom") and any(re.search(r"inputs(\.\w+)?\.id\b", template) for template in templates):
        remedy = "It comes from the provider's UID, which only the Flux Operator has. Use another input."
        context.refuse("the id of an input provider", remedy, "spec", "inputsFrom")
    common = {key: section(spec, "commonMetadata", key) for key in ("labels", "annotations")}
    return [document.manifest for document in post_process(objects.values(), common, (), "")]


def _templates(step: Manifest) -> Iterator[str]:
    for resource in mappings(step.get("resources")):
        yield yaml.dump(resource, Dumper=_TemplateDumper, width=2**30, allow_unicode=True)
    if step.get("resourcesTemplate"):
        yield str(step["resourcesTemplate"])


def _objects_in(text: str) -> Iterator[Manifest]:
    documents, errors = parse(text.encode())
    if errors:
        raise NotExpandedError(f"its template gives invalid YAML: {errors[0]}")
    for value in (parsed.value for parsed in documents if is_manifest(parsed.value)):
        meta = {key: item for key, item in section(value, "metadata").items() if item is not None}
        if not all(isinstance(meta.get(key, {}), dict) for key in ("labels", "annotations")):
            raise NotExpandedError("its template gives labels or annotations that are not a mapping")
        yield {**value, "metadata": meta}


def _inputs(id: ObjectId, manifest: Manifest, context: NodeContext) -> list[dict[str, Any]]:
    spec = section(manifest, "spec")
    providers = [(id.name, _with_provider(mappings(spec.get("inputs")), id, manifest))]
    for provider, found in sorted(_providers(id.namespace, mappings(spec.get("inputsFrom")), context).items()):
        if (kind := dig(found, "spec", "type")) != "Static":
            message = f"its inputs come from {provider.name}, a provider of the type {kind}, which needs more than Git"
            raise NotExpandedError(message, Cause("input providers that need more than Git", provider.name))
        # The real ID is a checksum of the provider's UID, which only the cluster has.
        values = {**section(found, "spec", "defaultValues"), "id": _checksum(str(provider))}
        providers.append((provider.name, _with_provider([values], provider, found)))
    if dig(spec, "inputStrategy", "name") != "Permute":
        return [values for _, sets in providers for values in sets]
    keeps_empty = dig(spec, "inputStrategy", "includeEmptyProviders")
    return _permutations([(name, sets) for name, sets in providers if sets or keeps_empty])


def _with_provider(sets: list[dict[str, Any]], id: ObjectId, manifest: Manifest) -> list[dict[str, Any]]:
    provider = {"apiVersion": manifest["apiVersion"], "kind": id.kind, "name": id.name, "namespace": id.namespace}
    return [{**values, "provider": provider} for values in sets]


def _providers(namespace: str, refs: list[Manifest], context: NodeContext) -> dict[ObjectId, Manifest]:
    found = context.find_all(INPUT_PROVIDER) if refs else {}
    chosen = []
    for ref in refs:
        if not (name := as_text(ref.get("name"))):
            selector = label_selector(section(ref, "selector"))
            chosen += [id for id in found if selector.matches(section(found[id], "metadata", "labels"))]
        elif (provider := ObjectId(*INPUT_PROVIDER, namespace, name)) in found:
            chosen.append(provider)
        else:
            cause = Cause("input providers that are not in Git", name)
            raise NotExpandedError(f"its input provider {name} is not in Git", cause)
    return {id: found[id] for id in chosen if id.namespace == namespace}


def _permutations(providers: list[tuple[str, list[dict[str, Any]]]]) -> list[dict[str, Any]]:
    names = ["_".join(re.findall("[a-z0-9]+", name.lower())) for name, _ in providers]
    permutations: list[dict[str, Any]] = []
    if providers:
        for choice in product(*(list(enumerate(sets)) for _, sets in providers)):
            if len(permutations) == _MAX_PERMUTATIONS:
                raise NotExpandedError(f"its inputs have more than {_MAX_PERMUTATIONS} permutations")
            chosen = list(zip(names, choice, strict=True))
            id = _checksum("/".join(f"{name}={index}" for name, (index, _) in chosen))
            permutations.append({**{name: values for name, (_, values) in chosen}, "id": id})
    return permutations


def _checksum(text: str) -> str:
    return str(zlib.adler32(text.encode()))


def _to_helm(template: str) -> str:
    """The operator's actions are between `<<` and `>>`, so braces are literal text."""

    def convert(token: re.Match[str]) -> str:
        if not token[1]:
            return f'{{{{"{token[0]}"}}}}'
        action = token[2] if token[2].startswith("/*") else with_functions(_INPUTS.sub(_input, token[2]), _FUNCTIONS)
        return token[1].replace("<<", "{{") + action + token[3].replace(">>", "}}")

    return _TOKEN.sub(convert, template)


def _input(match: re.Match[str]) -> str:
    """In the operator `inputs` is a function, and a missing key is an error."""
    if match[1] is None:
        return match[0]
    parent, _, key = f"$.inputs{match[1]}".rpartition(".")
    return f'(and (or (hasKey {parent} "{key}") (fail "there is no inputs{match[1]}")) {parent}.{key})'
