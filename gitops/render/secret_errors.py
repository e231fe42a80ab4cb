"""Takes the secrets out of a renderer's error. A template can quote a secret in any form, so a list is not enough."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Mapping

from gitops.core.fieldpath import leaves
from gitops.core.masking import is_secret
from gitops.core.secret_text import MASK, hide_values
from gitops.errors import SourceError, UnavailableError
from gitops.model import mappings
from gitops.render.sops import RenderInput, secrets_of
from gitops.sources.build_context import BuildContext
from gitops.sources.parse import load_all
from gitops.sources.programs import LimitError, ProgramError
from gitops.sources.temp_files import Files

_LINE = re.compile(r"[^\r\n\ufffd]+")
_BYTES = re.compile(r"\[\d{1,3}(?: \d{1,3}){3,}\]")  # How Go prints a line that is not UTF-8.
_ESCAPED_BYTES = re.compile(r"(?:\\x[89a-f][0-9a-f])+")
_NUMBER = re.compile(r"[-+\d.e]+")
_OUT_OF_RANGE = re.compile(r"((?:[mM]inimum|[mM]aximum|multipleOf): got )\S+(?=, want)")  # In a notation of its own.
_PLACE = re.compile(r"\S*\btemplates/[\w./-]+?\.(?:ya?ml|tpl|txt|json)(?::\d+)*\W*|line \d+:")
_TOKEN = re.compile(r"line \d+:|\S+")
_WORD = re.compile(r"[A-Za-z][\w-]*")
# Helm checks the schema before any template can transform a value.
_SCHEMA_ERROR = "meet the specifications of the schema"
# What Helm, Go's templates and the YAML parser say themselves.
_HELM_WORDS = frozenset(
    _WORD.findall(
        "helm failed execution error at template executing calling parse on converting YAML yaml to JSON json mapping "
        "values are not allowed in this context did find could expected key found character that cannot start any "
        "token unknown escape anchor referenced unexpected end of stream wrong type for value got nil pointer "
        "evaluating interface string unmarshal unmarshaling into Go struct field while decoding invalid illegal"
    )
)


def without_secrets(
    error: SourceError,
    inputs: Mapping[str, RenderInput],
    render_double: Callable[[], object] | None,
    others: Collection[str] = (),
    build: BuildContext | None = None,
) -> SourceError:
    """`render_double` renders with stand-ins, if there are secret inputs. `others` are further values to hide."""
    secrets = {*secrets_of(inputs), *others, *_plain_secrets({path: file.data for path, file in inputs.items()})}
    if isinstance(error, LimitError):
        return error
    message = hide_values(_BYTES.sub("[...]", str(error)), secrets | set(map(_as_printed, secrets)))
    if any(_NUMBER.fullmatch(value) for value in secrets):
        message = _OUT_OF_RANGE.sub(rf"\1{MASK}", message)
    has_stand_ins = build and build.stand_in_salt is not None and any(file.is_secret for file in inputs.values())
    if has_stand_ins and not isinstance(error, UnavailableError):
        return UnavailableError(f"it does not render with stand-ins for its secrets: {message}")
    if render_double and isinstance(error, ProgramError) and "helm failed" in message and _SCHEMA_ERROR not in message:
        message = _public_words(message, _error_of(render_double), inputs)
    return type(error)(message, error.cause)


def _as_printed(value: str) -> str:
    """A secret has escapes for the bytes that are not UTF-8, and a program's error has U+FFFD."""
    return _ESCAPED_BYTES.sub(lambda run: bytes.fromhex(run[0].replace("\\x", "")).decode(errors="replace"), value)


def _error_of(render: Callable[[], object]) -> str:
    try:
        render()
    except SourceError as error:
        return str(error)
    return ""


def _public_words(message: str, with_stand_ins: str, inputs: Mapping[str, RenderInput]) -> str:
    """Keeps what the stand-ins give too, and the plain words of Helm and of the templates."""
    shared = set(_TOKEN.findall(with_stand_ins))
    templates = (file.double for path, file in inputs.items() if "templates/" in path)
    written = {token.strip("\"'`.,:;()") for data in templates for token in data.decode("latin-1").split()}
    tokens: list[str] = []
    is_cut = False
    for token in _TOKEN.findall(message):
        bare = token.replace(MASK, "").strip("\"'`.,:;()<>")
        is_public = token in shared or _PLACE.fullmatch(token) or not bare or bare in _HELM_WORDS or bare in written
        is_cut |= not is_public
        if is_public or tokens[-1:] != [MASK]:
            tokens.append(token if is_public else MASK)
    return " ".join(tokens) + (" (what depends on a secret value is hidden)" if is_cut else "")


def _plain_secrets(files: Files) -> set[str]:
    """kustomize quotes whole objects in its errors. Values under four characters would garble the message."""
    documents = (document for data in files.values() if b"ecret" in data for document in load_all(data))
    values = set()
    for document in documents:
        if not isinstance(document, dict):
            continue
        if is_secret(document):
            values |= {str(leaf) for key in ("data", "stringData") for leaf in leaves(document.get(key))}
        for generator in mappings(document.get("secretGenerator")):
            names = {posixpath.basename(str(path)) for path in leaves([generator.get("envs"), generator.get("env")])}
            texts = (data.decode(errors="replace") for path, data in files.items() if posixpath.basename(path) in names)
            lines = [*leaves(generator.get("literals")), *(part for text in texts for part in _LINE.findall(text))]
            # Without its equals sign, a line is quoted whole.
            values |= {str(line).split("=", 1)[-1] for line in lines}
    return {value for value in values if len(value) >= 4}
