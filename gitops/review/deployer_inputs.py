"""Hides the values that a Flux or Argo CD object puts into a Secret, where a review shows that object itself."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gitops.core.secret_text import MASK
from gitops.core.structs import replace
from gitops.model import SECRET, Manifest
from gitops.reconcile.changes import Change
from gitops.reconcile.desired import Desired
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.moved_secrets import SecretValues

_DEPLOYER_GROUPS = ("fluxcd.io", "fluxcd.controlplane.io", "argoproj.io")
# The parts of a deployer's spec that hold values, and never its source or its destination.
_INPUTS = frozenset({"values", "valuesObject", "parameters", "substitute", "inputs", "defaultValues", "elements"})
_CREDENTIAL = re.compile(r"(password|passwd|passphrase|token|(api|secret|private)_?key|client_?secret)$", re.IGNORECASE)


def without_secret_inputs(changes: Sequence[Change], base: Desired, head: Desired) -> list[Change]:
    changed = [change.id for change in changes if change.id.group_kind == SECRET]
    if not changed:
        return list(changes)
    sides = (base.graph.resources, head.graph.resources)
    secrets = SecretValues(side[id].manifest for side in sides for id in changed if id in side)

    def hide(text: str) -> str:
        for value in sorted(secrets.found_in(text), key=len, reverse=True):
            text = text.replace(value, MASK)
        return text

    def in_input(value: object, name: object) -> object:
        """A chart may hash a password on its way into the Secret, so its name counts too."""
        if isinstance(value, dict):
            return {key: in_input(child, key) for key, child in value.items()}
        if isinstance(value, list):
            return [in_input(item, name) for item in value]
        if not isinstance(value, str):
            return value
        return MASK if value and _CREDENTIAL.search(str(name)) else hide(value)

    def in_spec(value: object) -> object:
        if isinstance(value, list):
            return list(map(in_spec, value))
        if not isinstance(value, dict):
            return value
        return {key: in_input(child, key) if key in _INPUTS else in_spec(child) for key, child in value.items()}

    def in_field(field: FieldChange) -> FieldChange:
        is_input = not _INPUTS.isdisjoint(field.steps)
        old, new = (in_input(side, field.steps[-1]) if is_input else in_spec(side) for side in (field.old, field.new))
        return replace(field, old=old, new=new, sensitive=field.sensitive or MASK in (old, new))

    result = []
    for change in changes:
        if change.id.group.endswith(_DEPLOYER_GROUPS):
            change = replace(change, fields=tuple(map(in_field, change.fields)))
            if change.write:
                manifest: Manifest = {**change.write.manifest, "spec": in_spec(change.write.manifest.get("spec"))}
                change = replace(change, write=replace(change.write, manifest=manifest))
        result.append(change)
    return result
