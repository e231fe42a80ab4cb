"""An App's values: where they come from, how they are merged, and how they fill placeholders."""

from __future__ import annotations

import base64
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from functools import cache
from typing import Any

from msgspec import Struct

from gitops.apps.source_spec import DataRef
from gitops.apps.spec import HelmParameter
from gitops.core import metadata
from gitops.core.fieldpath import leaves, show
from gitops.core.text import decode
from gitops.core.wording import suggestion
from gitops.errors import Cause, Problem, SourceError, UnavailableError, UncheckedError
from gitops.model import Document, Manifest, ObjectId, dig, encode
from gitops.reconcile.target import TargetReader, Unreadable
from gitops.render.inputs import Parameter
from gitops.render.sops import RenderInput, is_stand_in, load_input, sops_format, stand_in
from gitops.sources.build_context import BuildContext
from gitops.sources.ciphertext import LOST_SECTION, may_hold_ciphertext, refuse_ciphertext, stray_ciphertext
from gitops.sources.manifests import FileContents, read_manifests
from gitops.sources.parse import check_typos, parse
from gitops.sources.tree import Entry, Tree, follow

_VALUES_KEY = "values.yaml"
# The syntax of `helm --set a.b[0].c=1`.
_STEP = re.compile(r"\[(\d{1,4})\]|\.?((?:\\.|[^.\[\\])+)")
_ASSIGNMENT = re.compile(r"((?:\\.|[^=,\\])+)=(?:\{((?:\\.|[^}\\])*)\}|((?:\\.|[^,\\])*)),?", re.DOTALL)
_ITEM = re.compile(r"((?:\\.|[^,\\])*),", re.DOTALL)

# Returns the live object, or None if it does not exist. There is no reader if there is no cluster.
LiveReader = Callable[[ObjectId], Manifest | None] | None


def live_reader(cluster: TargetReader | None) -> LiveReader:
    @cache
    def read(id: ObjectId) -> Manifest | None:
        assert cluster is not None
        if isinstance(live := cluster.read({id: "v1"})[id], Unreadable):
            raise SourceError(f"{id} cannot be read: {live.why}")
        return live

    return read if cluster else None


class Lookup(Struct):
    """Finds the Secrets, ConfigMaps and files that Apps name."""

    tree: Tree
    root: str
    top_name: str
    read_live: LiveReader
    home: Lookup | None = None  # The home cluster's, which is searched next. None on the home cluster itself.
    in_git: MutableMapping[ObjectId, Manifest] = {}
    asked: set[ObjectId] = set()
    rendered: Callable[[ObjectId], Manifest | None] = lambda _: None  # Finds what another App renders.
    commit: str = ""  # The source's. Empty in a review, in which a new commit alone must change nothing.

    def learn(self, documents: Iterable[Document], namespace: str) -> None:
        for manifest, _ in documents:
            if manifest["apiVersion"] == "v1" and manifest["kind"] in ("Secret", "ConfigMap"):
                meta = manifest["metadata"]
                self.in_git[ObjectId("", manifest["kind"], meta.get("namespace") or namespace, meta["name"])] = manifest

    def file(self, name: str, build: BuildContext) -> bytes:
        try:
            path, entry = follow(self.tree, posixpath.join(self.root, name))
            build.record_reads(self.tree, [path])
            if entry is not Entry.FILE:
                raise SourceError("no such file")
            return self.tree.read(path)
        except SourceError as error:
            raise SourceError(f"{name}: {error}", Cause(str(error), name)) from None

    def find(self, id: ObjectId) -> Manifest | None:
        """The object in Git wins over the live one, unless an apply would keep the live data."""
        self.asked.add(id)
        found = self.rendered(id) or self.in_git.get(id)
        prefers_live = found is None or metadata.is_create_only(found)
        return (self.read_live(id) or found) if self.read_live and prefers_live else found

    def data(self, ref: DataRef, namespace: str) -> tuple[dict[str, bytes], bool]:
        """Returns the object's data, and whether it is secret."""
        id = ref.id(namespace)
        found = self.find(id) or (self.home.find(id) if self.home else None)
        if found is None and self.read_live:
            raise SourceError(f"{id} is in neither Git nor the cluster")
        if found is None:
            cause = Cause("not in Git, and there is no cluster to read from", str(id))
            raise UncheckedError(f"{id} is not in Git, and there is no cluster to read it from", cause)
        data = found["data"] if isinstance(found.get("data"), dict) else {}
        is_secret = ref.kind == "Secret" or bool(metadata.annotation(found, metadata.HIDDEN))
        result = {}
        for key, text in data.items():
            # A review's stand-in is valid base64, but not of any text.
            is_encoded = ref.kind == "Secret" and not is_stand_in(str(text))
            result[key] = base64.b64decode(str(text)) if is_encoded else str(text).encode()
        return result, is_secret

    def values(self, ref: DataRef, namespace: str, build: BuildContext) -> RenderInput:
        if ref.kind == "values":
            return RenderInput.plain(encode(ref.values))
        if ref.is_optional and not self.has(ref, namespace):
            return RenderInput.plain(b"{}")
        if ref.kind == "file":
            return values_file(ref.name, self.file(ref.name, build), build)
        data, is_secret = self.data(ref, namespace)
        if ref.key and ref.key not in data and not ref.is_optional:
            raise SourceError(f"{ref.kind} {ref.name} has no key {ref.key}.{suggestion(ref.key, data)}")
        if (text := data.get(ref.key or _VALUES_KEY)) is not None and ref.target_path:
            values, decoded = dict[str, Any](), _text_of(ref, ref.key or _VALUES_KEY, data)
            _set_value(values, ref.target_path, decoded if ref.is_literal else parse_set_value(decoded))
        elif text and sops_format(ref.key or _VALUES_KEY, text):
            advice = f"Encrypt the {ref.kind} itself, or read the values from an encrypted file"
            raise SourceError(f"the values in {ref.kind} {ref.name} are SOPS ciphertext. {advice}")
        elif text:
            try:
                values = parse_values(text, f"{ref.kind} {ref.name}")
            except SourceError:
                if build.stand_in_salt is None or not is_secret:
                    raise
                raise UnavailableError(f"the values in {ref.kind} {ref.name} are encrypted") from None
        else:
            values = {} if ref.key else {key: _text_of(ref, key, data) for key in data}
        return with_stand_ins(values, stand_in(values) if is_secret else values)

    def flux_values(
        self, refs: Sequence[DataRef], inline: RenderInput, namespace: str, build: BuildContext
    ) -> RenderInput:
        """Merges as Flux does, which shares nested mappings with the inline values, and sets a `targetPath` in place.

        So a `targetPath` wins over an inline value, unless that is a top-level key or an earlier source has its parent.
        """
        # Each pair has the real values, and the same with stand-ins.
        results, inlines = [dict[str, Any](), dict[str, Any]()], [json.loads(data) for data in inline[:2]]
        for ref in refs:
            layer = self.values(ref, namespace, build)
            if not ref.target_path or layer.data == b"{}":
                layers = (parse_values(data, ref.name) for data in layer[:2])
                results = [merge_values(pair) for pair in zip(results, layers, strict=True)]
                continue
            data, is_secret = self.data(ref, namespace)
            text = _text_of(ref, ref.key or _VALUES_KEY, data)
            results = [merge_values(pair) for pair in zip(results, inlines, strict=True)]
            for result, value in zip(results, (text, stand_in(text) if is_secret else text), strict=True):
                if ref.is_literal:
                    _set_value(result, ref.target_path, value)
                else:
                    bare = value.strip("'\"") if _is_quoted(value) else value
                    set_as_helm(result, f"{ref.target_path}={bare}", _is_quoted(value))
        return with_stand_ins(*(merge_values(pair) for pair in zip(results, inlines, strict=True)))

    def has(self, ref: DataRef, namespace: str) -> bool:
        if not ref.is_object:
            return follow(self.tree, posixpath.join(self.root, ref.name))[1] is Entry.FILE
        return any(lookup.find(ref.id(namespace)) for lookup in (self, self.home) if lookup)

    def variables(self, refs: Sequence[DataRef], namespace: str) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the variables of `substituteFrom`, and the same with stand-ins for those that are secret."""
        values, masked = dict[str, str](), dict[str, str]()
        for ref in refs:
            if not ref.is_optional or self.has(ref, namespace):
                data, is_secret = self.data(ref, namespace)
                texts = {key: _text_of(ref, key, data) for key in data}
                values |= texts
                masked |= stand_in(texts) if is_secret else texts
        return values, masked


class Interpolator:
    """Fills `${values.a}` or `${cluster.name}` into parsed data, so that no value can change the structure."""

    def __init__(self, prefix: str, look_up: Callable[[str], Any], text_keys: Collection[str] = ()) -> None:
        """Under the keys in `text_keys`, every value becomes a string. `$$` escapes the `$`."""
        self._pattern = re.compile(rf"\$(\$?)\{{{prefix}\.([^{{}}]+)\}}")
        self._look_up, self._text_keys = look_up, text_keys

    def fill(self, value: Any, keeps_type: bool = True) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(item, keeps_type and key not in self._text_keys) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, keeps_type) for item in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        only = self._pattern.fullmatch(value)
        return self._look_up(only[2]) if only and not only[1] and keeps_type else self._pattern.sub(self._text, value)

    def _text(self, match: re.Match[str]) -> str:
        value = match[0][1:] if match[1] else self._look_up(match[2])
        return value if isinstance(value, str) else json.dumps(value)


def _text_of(ref: DataRef, key: str, data: Mapping[str, bytes]) -> str:
    place = f"the key {key} of {ref.kind} {ref.name}"
    refuse_ciphertext(place, data[key])
    return decode(data[key], place)


def with_stand_ins(values: Any, masked: Any) -> RenderInput:
    """`masked` is `values` with a stand-in for each secret."""
    if masked == values:
        return RenderInput.plain(encode(values))
    secrets = frozenset(map(str, leaves(values))) - frozenset(map(str, leaves(masked)))
    return RenderInput(encode(values), encode(masked), secrets)


def merge_layers(layers: Sequence[RenderInput]) -> RenderInput:
    real = merge_values(parse_values(layer.data, "values") for layer in layers)
    return with_stand_ins(real, merge_values(parse_values(layer.double, "values") for layer in layers))


def values_file(name: str, data: bytes, build: BuildContext) -> RenderInput:
    file = load_input(name, data, build)
    parse_values(file.data, name)  # Only to validate it.
    return file


def parse_values(data: bytes, name: str) -> dict[str, Any]:
    check_typos(name, data)
    documents, errors = parse(data)
    if errors:
        raise SourceError(f"{name}:{errors[0].line}: {errors[0]}")
    found = [parsed.value for parsed in documents if parsed.value is not None]
    if not all(isinstance(value, dict) for value in found):
        raise SourceError(f"{name} must hold a mapping of values")
    if may_hold_ciphertext(data):
        for values in found:
            if steps := stray_ciphertext(values):
                raise SourceError(f"{name}: {show(steps)} {LOST_SECTION}")
    return merge_values(found)


def substitute_values(documents: Sequence[Document], files: Mapping[str, bytes]) -> FileContents:
    values = merge_values(parse_values(data, "values") for data in files.values())

    def look_up(name: str) -> Any:
        if (value := dig(values, *name.split("."))) is None:
            raise SourceError(f"there is no value {name}.{suggestion(name, values)}")
        return value

    interpolator = Interpolator("values", look_up, ("labels", "annotations", "stringData"))
    contents = FileContents()
    for manifest, location in documents:
        try:
            filled = read_manifests(location.file, encode(interpolator.fill(manifest, manifest["kind"] != "ConfigMap")))
        except SourceError as error:
            filled = FileContents(problems=[Problem("UndefinedValue", str(error))])
        contents.documents += [Document(document.manifest, location) for document in filled.documents]
        for problem in filled.problems:
            contents.problems.append(Problem(problem.reason, problem.message, location, None, problem.field))
    return contents


def merge_values(layers: Iterable[dict[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merge_values([result[key], value]) if is_nested else value
    return result


def parse_set_value(text: str) -> Any:
    """A quoted string, a list such as `{a,b}`, an integer, a boolean, null, or else the text itself."""
    if _is_quoted(text):
        return text.strip("'\"")
    if text.startswith("{") and text.endswith("}"):
        return [parse_set_value(item) for item in text[1:-1].split(",") if item]
    return _scalar(text)


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def _set_value(values: dict[str, Any], path: str, value: Any) -> None:
    steps: list[Any] = [int(index) if index else _unescaped(key) for index, key in _STEP.findall(path)]
    if not steps or _STEP.sub("", path) or isinstance(steps[0], int):
        raise SourceError(f"{path} is not a path such as a.b[0].c")
    _set(values, steps, value)


def set_as_helm(values: dict[str, Any], line: str, as_strings: bool = False) -> None:
    """`line` is an argument of `--set`, or of `--set-string`: an unescaped comma starts another assignment."""
    if _ASSIGNMENT.sub("", line):
        raise SourceError(f"the value for {line.partition('=')[0]} has a comma, which Helm takes for the next key")

    def read(text: str) -> Any:
        return _unescaped(text) if as_strings else _scalar(_unescaped(text))

    for assignment in _ASSIGNMENT.finditer(line):
        path, items, text = assignment.groups()
        _set_value(values, path, read(text) if items is None else list(map(read, _ITEM.findall(f"{items},"))))


def helm_parameter(real: HelmParameter, masked: HelmParameter) -> Parameter:
    """`masked` is the same parameter with a stand-in, if its value is secret."""
    data, stand_in = _argument(real), _argument(masked)
    value = RenderInput.plain(data) if data == stand_in else RenderInput(data, stand_in, frozenset([real.value]))
    return Parameter("set-file" if real.literal else "set-string" if real.force_string else "set", real.name, value)


def _argument(parameter: HelmParameter) -> bytes:
    """Escapes commas, which would start another parameter, except in a list such as `{a,b}`."""
    text = parameter.value
    is_verbatim = parameter.literal or (text.startswith("{") and text.endswith("}"))
    return (text if is_verbatim else re.sub(r"(?<!\\),", r"\\,", text)).encode()


def _scalar(text: str) -> Any:
    words = {"true": True, "false": False, "null": None}
    return int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else words.get(text.lower(), text)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)


def _set(holder: Any, steps: list[Any], value: Any) -> Any:
    """Changes `holder` in place, unless it has the wrong type."""
    if not steps:
        return value
    if isinstance(step := steps[0], str):
        holder = holder if isinstance(holder, dict) else {}
        holder[step] = _set(holder.get(step), steps[1:], value)
    else:
        holder = holder if isinstance(holder, list) else []
        holder += [None] * (step + 1 - len(holder))
        holder[step] = _set(holder[step], steps[1:], value)
    return holder
