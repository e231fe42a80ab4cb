"""An App's `helm` key: the less usual ways in which Flux and Argo CD run Helm."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from gitops.apps.source_spec import Named, values_source
from gitops.core.fieldpath import Steps
from gitops.render.release import Parameter
from gitops.render.sealed import Opened
from gitops.sources import settings

_SWITCHES = ("skipSchemaValidation", "skipHooks", "postRenderHooks", "fluxValues")


class HelmParameter(NamedTuple):
    name: str
    value: str
    force_string: bool
    is_literal: bool

    def with_double(self, double: HelmParameter) -> Parameter:
        data, other = self._argument(), double._argument()
        value = Opened.plain(data) if data == other else Opened(data, other, frozenset([self.value]))
        return Parameter(
            "set-file" if self.is_literal else "set-string" if self.force_string else "set", self.name, value
        )

    def _argument(self) -> bytes:
        """A comma would start another parameter, except in a list such as `{a,b}`."""
        is_as_written = self.is_literal or (self.value.startswith("{") and self.value.endswith("}"))
        return (self.value if is_as_written else re.sub(r"(?<!\\),", r"\\,", self.value)).encode(errors="replace")


class HelmOptions(NamedTuple):
    parameters: tuple[HelmParameter, ...] = ()
    default_values: tuple[Named, ...] = ()
    namespace: str = ""
    skip_schema_validation: bool = False
    skip_hooks: bool = False
    post_render_hooks: bool = False
    flux_values: bool = False


def read_helm_options(value: Any, steps: Steps) -> HelmOptions:
    given = settings.mapping(value, steps, ("parameters", "defaultValues", "namespace", *_SWITCHES))
    return HelmOptions(
        settings.list_of(_parameter)(given.get("parameters", []), (*steps, "parameters")),
        settings.list_of(values_source)(given.get("defaultValues", []), (*steps, "defaultValues")),
        settings.label(given["namespace"], (*steps, "namespace")) if "namespace" in given else "",
        *(settings.switch(given.get(key, False), (*steps, key)) for key in _SWITCHES),
    )


def _parameter(value: Any, steps: Steps) -> HelmParameter:
    given = settings.mapping(value, steps, ("name", "value", "forceString", "literal"))
    return HelmParameter(
        settings.text(given.get("name"), (*steps, "name")),
        settings.text(given["value"], (*steps, "value")) if given.get("value", "") != "" else "",
        *(settings.switch(given.get(key, False), (*steps, key)) for key in ("forceString", "literal")),
    )
