"""The values of `prune`, `ignore`, `health` and the like, which an App's spec and `gitops.yaml` share."""

from __future__ import annotations

import re
from typing import Any

from gitops.apps.schema import Checked, Spec, Text
from gitops.core import fieldpath
from gitops.core.fieldpath import Steps, show
from gitops.model import ObjectId
from gitops.reconcile.diff.ignore_fields import IgnoreRule
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.tenancy import Allow
from gitops.sources import settings
from gitops.sources.settings import FieldError


class IgnoreSpec(IgnoreRule, frozen=True, forbid_unknown_fields=True):
    id: Checked[str, read_id_glob]
    paths: tuple[Checked[fieldpath.Pattern, _read_field_path], ...] = ()
    managers: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if not (self.paths or self.managers):
            raise FieldError(("paths",), "paths must be a list of at least one field, unless managers is given")


class AllowSpec(Allow, frozen=True, forbid_unknown_fields=True):
    cluster_kinds: tuple[Checked[str, _read_kind_glob], ...] = ()
    kinds: tuple[Checked[str, _read_kind_glob], ...] | None = None


def _read_kind_glob(value: Any, steps: Steps) -> str:
    """A `!` before a misspelt kind would forbid nothing."""
    glob = settings.text(value, steps)
    name = glob.removeprefix("!")
    if re.fullmatch(r"[A-Za-z]+", name) and ("", name) not in builtin_kinds().known:
        alike = (f"{kind}.{group}".rstrip(".") for group, kind in builtin_kinds().known if kind.lower() == name.lower())
        raise FieldError(steps, f"{name} is no kind. Write it with its group, such as {next(alike, 'Deployment.apps')}")
    return glob


def read_account(value: Any, steps: Steps) -> str:
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", settings.text(value, steps)):
        raise FieldError(steps, f"{show(steps)} must be NAMESPACE/NAME")
    return str(value)


def read_prune(value: Any, steps: Steps) -> Any:
    return value if value == "confirm" else settings.switch(value, steps)


def read_object_id(value: Any, steps: Steps) -> ObjectId:
    try:
        return ObjectId.parse(read_id_glob(value, steps))
    except ValueError as error:
        raise FieldError(steps, str(error)) from None


class CelRule(Spec, frozen=True):
    api_version: Text  # As in Flux, only its group counts.
    current: Checked[str, _read_expression]
    kind: Text = "*"
    in_progress: Checked[str, _read_expression] = ""
    failed: Checked[str, _read_expression] = ""


class AppHealth(Spec, frozen=True):
    rules: tuple[CelRule, ...] = ()


def _read_field_path(value: Any, steps: Steps) -> fieldpath.Pattern:
    try:
        path = fieldpath.parse(settings.text(value, steps))
    except ValueError as error:
        raise FieldError(steps, str(error)) from None
    if str(path[0]).startswith("/"):
        raise FieldError(steps, f"write this path with dots: {str(value).strip('/').replace('/', '.')}")
    return ("data", *path[1:]) if path[0] == "stringData" else path


def read_id_glob(value: Any, steps: Steps) -> str:
    """Rejects the short names that `why` accepts. They would match nothing, and the rule would be silently ignored."""
    glob = settings.text(value, steps)
    kind, slash, rest = glob.partition("/")
    if slash and re.fullmatch(r"[A-Za-z]+", kind):
        known = builtin_kinds().known
        builtin = [ObjectId(group, name, "", rest).local for group, name in known if name.lower() == kind.lower()]
        if kind[0].islower() or (builtin and glob not in builtin):
            example = builtin[0] if builtin else "Deployment.apps/shop/web"
            raise FieldError(steps, f"{glob} matches no object. Write its ID as diff shows it, such as {example}")
    return glob


def read_kept_glob(value: Any, steps: Steps) -> str:
    """An entry that matches nothing would let the object be deleted."""
    glob = read_id_glob(value, steps)
    kind, _, rest = glob.partition("/")
    name, _, group = kind.partition(".")
    known = builtin_kinds().known.get((group, name))
    if not re.search(r"[*?[]", glob) and (not rest or (known and known.namespaced and "/" not in rest)):
        raise FieldError(steps, f"{glob} matches no object. Write its ID as diff shows it, such as ConfigMap/shop/web")
    return glob


def _read_expression(value: Any, steps: Steps) -> str:
    from gitops.reconcile.health.cel_rules import syntax_error

    text = str(value).lower() if isinstance(value, bool) else settings.text(value, steps)
    if error := syntax_error(text):
        raise FieldError(steps, f"{show(steps)}: {error}")
    return text
