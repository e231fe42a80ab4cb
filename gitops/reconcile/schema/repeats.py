"""Merges two definitions of one object, where Helm and kubectl accept both."""

from __future__ import annotations

from gitops.core import hooks, metadata
from gitops.model import Manifest, same

_HOOK_KEYS = ("helm.sh/hook", "argocd.argoproj.io/hook")  # Also as prefixes, of the weight and the delete policy.


def merge_repeated(first: Manifest, second: Manifest) -> Manifest | None:
    """The one manifest to apply, or None if the two conflict."""
    if same(_comparable(first), _comparable(second)):
        return first
    is_hook = [hooks.hook_of(manifest) is not None for manifest in (first, second)]
    if all(is_hook):
        return _for_both_occasions(first, second)
    if any(is_hook):
        return _in_place_of_hook(*((second, first) if is_hook[0] else (first, second)))
    return None


def _comparable(manifest: Manifest) -> Manifest:
    """Two copies of a Secret with a random password count as identical."""
    return metadata.without_generated(manifest)


def _in_place_of_hook(plain: Manifest, copy: Manifest) -> Manifest:
    """The plain object is what remains. It is applied as early as the hook, since other hooks may need it."""
    hook = hooks.hook_of(copy)
    if hook and "pre" in (*hook.phases("install"), *hook.phases("upgrade")):
        return metadata.with_annotation(plain, metadata.PRE_WAVE, str(hooks.weight_of(copy)))
    return plain


def _for_both_occasions(first: Manifest, second: Manifest) -> Manifest | None:
    """Two hooks that differ only in when they run are one hook."""

    def content(manifest: Manifest) -> Manifest:
        meta = manifest["metadata"]
        annotations = {key: text for key, text in meta["annotations"].items() if not key.startswith(_HOOK_KEYS)}
        return _comparable({**manifest, "metadata": {**meta, "annotations": annotations}})

    if not same(content(first), content(second)):
        return None
    for key in _HOOK_KEYS:
        words = [word for side in (first, second) for word in hooks.words_of(side["metadata"]["annotations"], key)]
        first = metadata.with_annotation(first, key, ",".join(dict.fromkeys(words))) if words else first
    return first
