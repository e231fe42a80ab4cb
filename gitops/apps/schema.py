"""Reads `gitops.yaml` and the `gitops/v1` specs with `msgspec.convert`, and explains in plain words what it rejects."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from gitops.core.fieldpath import Steps, show
from gitops.sources import settings
from gitops.sources.settings import FieldError

T = TypeVar("T")

if TYPE_CHECKING:
    from typing import Annotated as Checked
else:

    class Checked(type):
        """`Checked[T, parse]` is the T that `parse(value, steps)` returns. msgspec calls it through `dec_hook`."""

        def __class_getitem__(cls, arguments):
            return cls("Checked", (), {"parse": staticmethod(arguments[1])})

        def __getitem__(cls, _):
            return cls  # The argument of `Internal[T]` is only for mypy.

        def __instancecheck__(cls, _):
            return True  # msgspec checks the type of what the hook returns.


__all__ = ["Checked"]


class Spec(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A mapping that users write. A check across keys goes in `__post_init__`, and raises with relative steps."""


def convert(schema: Any, value: Any, steps: Steps) -> Any:
    """Raises a FieldError with the path of the first mistake. `steps` is the path of `value`."""
    try:
        return msgspec.convert(value, schema, dec_hook=lambda checked, item: checked.parse(item, ()))
    except (msgspec.ValidationError, FieldError) as error:
        _explain(schema, value, steps)
        raise FieldError((*steps, *getattr(error, "steps", ())), str(error)) from None


def convert_keys(
    spec: type[Spec], given: Mapping[str, Any], steps: Steps, not_null: Collection[str] = ()
) -> tuple[dict[str, Any], list[FieldError]]:
    """Returns the values by field name, and a FieldError for every key that is wrong. A null key counts as absent."""
    fields, values, errors = keys_of(spec), {}, []
    for key, value in given.items():
        try:
            settings.known(key, fields, steps)
            if value is not None or key in not_null:
                values[fields[key].name] = convert(fields[key].type, value, (*steps, key))
        except FieldError as error:
            errors.append(error)
    return values, errors


@cache
def keys_of(spec: type[Spec]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(spec) if field.type is not Internal}


def line_of(error: FieldError, lines: Mapping[Steps, int], default: int) -> int:
    """The line of the key that is wrong. For a missing key, the line of its nearest parent."""
    found = (lines.get(error.steps[:length]) for length in range(len(error.steps), 0, -1))
    return next(filter(None, found), default)


def _explain(schema: Any, value: Any, steps: Steps) -> None:
    """Raises for the part of `value` that msgspec rejected. Its own error names Python types, and omits dict keys."""
    origin, arguments = get_origin(schema), get_args(schema)
    if hasattr(schema, "parse"):
        schema.parse(value, steps)
    elif schema is bool:
        settings.switch(value, steps)
    elif origin is Literal:
        choices = " or ".join(arguments) if len(arguments) == 2 else f"one of {', '.join(arguments)}"
        raise FieldError(steps, f"{show(steps)} must be {choices}")
    elif origin is tuple:
        settings.list_of(partial(convert, arguments[0]))(value, steps)
    elif origin is dict:
        for key, item in settings.mapping(value, steps, get_args(arguments[0])).items():
            convert(arguments[1], item, (*steps, key))
    elif origin:  # `X | None`
        convert(arguments[0], value, steps)
    else:
        given = settings.mapping(value, steps, keys_of(schema))
        for key, field in keys_of(schema).items():
            if key in given or field.required:
                convert(field.type, given.get(key), (*steps, key))


def or_else(schema: Any, default: Any) -> Callable[[Any, Steps], Any]:
    """A parser that reads `default` in place of any empty value."""
    return lambda value, steps: convert(schema, value or default, steps)


def relative_path(value: Any, steps: Steps) -> str:
    path = posixpath.normpath(settings.text(value, steps))
    if posixpath.isabs(path):
        raise FieldError(steps, f"{show(steps)} must be relative")
    return "" if path == "." else path


def _reject(value: Any, steps: Steps) -> None:
    raise FieldError(steps, "the key is unknown")


Internal = Checked[T, _reject]  # A field that our code sets, and that is not a key.
Text = Checked[str, settings.text]
TextOrEmpty = Checked[str, lambda value, steps: "" if value == "" else settings.text(value, steps)]
TextOrNull = Checked[str, lambda value, steps: "" if value in (None, "") else settings.text(value, steps)]
DnsLabel = Checked[str, settings.label]
Duration = Checked[float, settings.duration]
Glob = Checked[str, settings.glob]
RelativePath = Checked[str, relative_path]
Labels = dict[str, TextOrEmpty]
