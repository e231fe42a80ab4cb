"""The objects that a ResourceSet of the Flux Operator makes from the inputs that are in Git."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from itertools import product
from typing import Any

import yaml

from gitops.apps.build_options import finished
from gitops.apps.selector import read_selector
from gitops.compat.go_templates import STRING, run_templates, with_functions
from gitops.compat.objects import INPUT_PROVIDER, Unfollowable, as_text, section
from gitops.compat.translation import Context
from gitops.errors import Cause
from gitops.model import Document, Location, Manifest, ObjectId, dig, mappings
from gitops.sources.parse import parse
from gitops.sources.recognise import is_manifest
from gitops.sources.settings import Fault

_PART = re.compile(rf"(<<(?:-\s)?)(/\*.*?\*/|(?:{STRING}|[^\"`])*?)((?:\s-)?>>)|\{{+", re.DOTALL)
_INPUTS = re.compile(rf"{STRING}|(?<![\w.$])inputs\b((?:\.\w+)*)")
_FUNCTIONS = {"slugify": "flux-slugify", "toYaml": "flux-toYaml", "mustToYaml": "flux-toYaml"}
_MOST_PERMUTATIONS = 10_000


class _TemplateDumper(yaml.SafeDumper):
    """Writes a resource as the operator does before it runs it as a template: lines of text as a block."""


_TemplateDumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def expand_resource_set(id: ObjectId, manifest: Manifest, context: Context) -> list[Manifest]:
    """Of two objects with one ID, the first is kept."""
    spec, inputs = section(manifest, "spec"), _inputs(id, manifest, context)
    if not inputs and spec.get("inputsFrom"):
        return []
    templates = [template for step in mappings(spec.get("steps")) or [spec] for template in _templates(step)]
    results = run_templates(
        list(map(_for_helm, templates)), [{"inputs": values} for values in inputs or [{}]], context.build.memo
    )
    objects: dict[object, Manifest] = {}
    for made in (made for texts in zip(*results, strict=True) for text in texts for made in _objects_in(text)):
        if dig(made, "metadata", "annotations", "fluxcd.controlplane.io/reconcile") != "disabled":
            key = (
                str(made["apiVersion"]).rpartition("/")[0],
                made["kind"],
                *(dig(made, "metadata", key) for key in ("namespace", "name")),
            )
            objects.setdefault(repr(key), made)
    common = {key: section(spec, "commonMetadata", key) for key in ("labels", "annotations")}
    return [made for made, _ in finished((Document(made, Location("")) for made in objects.values()), common, (), "")]


def _templates(step: Manifest) -> Iterator[str]:
    for resource in mappings(step.get("resources")):
        yield yaml.dump(resource, Dumper=_TemplateDumper, width=2**30, allow_unicode=True)
    if step.get("resourcesTemplate"):
        yield str(step["resourcesTemplate"])


def _objects_in(text: str) -> Iterator[Manifest]:
    documents, errors = parse(text.encode())
    if errors:
        raise Unfollowable(f"its template gives invalid YAML: {errors[0]}")
    for value in (parsed.value for parsed in documents if is_manifest(parsed.value)):
        meta = {key: part for key, part in section(value, "metadata").items() if part is not None}
        if not all(isinstance(meta.get(key, {}), dict) for key in ("labels", "annotations")):
            raise Unfollowable("its template gives labels or annotations that are not a mapping")
        yield {**value, "metadata": meta}


def _inputs(id: ObjectId, manifest: Manifest, context: Context) -> list[dict[str, Any]]:
    spec = section(manifest, "spec")
    providers = [(id, manifest, mappings(spec.get("inputs")))]
    for provider, found in sorted(_providers(id, spec, context).items()):
        if (kind := section(found, "spec").get("type")) != "Static":
            message = f"its inputs come from {provider.name}, a provider of the type {kind}, which needs more than Git"
            raise Unfollowable(message, Cause("input providers that need more than Git", provider.name))
        # The real ID is made from the provider's UID, which only the cluster has.
        providers.append(
            (provider, found, [{**section(found, "spec", "defaultValues"), "id": _checksum(str(provider))}])
        )
    by_provider = {
        f"{number}/{provider.name}": [
            {
                **values,
                "provider": {
                    "apiVersion": found["apiVersion"],
                    "kind": provider.kind,
                    "name": provider.name,
                    "namespace": provider.namespace,
                },
            }
            for values in sets
        ]
        for number, (provider, found, sets) in enumerate(providers)
    }
    if section(spec, "inputStrategy").get("name") != "Permute":
        return [values for sets in by_provider.values() for values in sets]
    keeps_empty = section(spec, "inputStrategy").get("includeEmptyProviders")
    return _permutations([(name.partition("/")[2], sets) for name, sets in by_provider.items() if sets or keeps_empty])


def _providers(id: ObjectId, spec: Manifest, context: Context) -> dict[ObjectId, Manifest]:
    refs = mappings(spec.get("inputsFrom"))
    found = context.find_all(INPUT_PROVIDER) if refs else {}
    here, chosen = (
        {provider: manifest for provider, manifest in found.items() if provider.namespace == id.namespace},
        {},
    )
    for ref in refs:
        if name := as_text(ref.get("name")):
            if (provider := ObjectId(*INPUT_PROVIDER, id.namespace, name)) not in here:
                raise Unfollowable(
                    f"its input provider {name} is not in Git", Cause("input providers that are not in Git", name)
                )
            chosen[provider] = here[provider]
            continue
        try:
            selector = read_selector(section(ref, "selector"), ("selector",))
        except Fault as fault:
            raise Unfollowable(str(fault)) from None
        chosen |= {
            provider: manifest
            for provider, manifest in here.items()
            if selector.matches(section(manifest, "metadata", "labels"))
        }
    return chosen


def _permutations(providers: list[tuple[str, list[dict[str, Any]]]]) -> list[dict[str, Any]]:
    names = ["_".join(re.findall("[a-z0-9]+", name.lower())) for name, _ in providers]
    permutations: list[dict[str, Any]] = []
    for choice in product(*(list(enumerate(sets)) for _, sets in providers)) if providers else ():
        if len(permutations) == _MOST_PERMUTATIONS:
            raise Unfollowable(f"its inputs have more than {_MOST_PERMUTATIONS} permutations")
        chosen = list(zip(names, choice, strict=True))
        id = _checksum("/".join(f"{name}={index}" for name, (index, _) in chosen))
        permutations.append({**{name: values for name, (_, values) in chosen}, "id": id})
    return permutations


def _checksum(text: str) -> str:
    return str(zlib.adler32(text.encode()))


def _for_helm(template: str) -> str:
    """Its actions are between `<<` and `>>`, so braces are text."""

    def convert(part: re.Match[str]) -> str:
        if not part[1]:
            return f'{{{{"{part[0]}"}}}}'
        action = part[2] if part[2].startswith("/*") else with_functions(_INPUTS.sub(_input, part[2]), _FUNCTIONS)
        return part[1].replace("<<", "{{") + action + part[3].replace(">>", "}}")

    return _PART.sub(convert, template)


def _input(match: re.Match[str]) -> str:
    """`inputs` is a function there, and a key that it lacks is an error."""
    if match[1] is None:
        return match[0]
    holder, _, key = f"$.inputs{match[1]}".rpartition(".")
    return f'(and (or (hasKey {holder} "{key}") (fail "there is no inputs{match[1]}")) {holder}.{key})'
