"""What the renderers take: the settings of a Helm release, and the files that each build root reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from gitops.render.kustomization import Edits
from gitops.render.sops import RenderInput
from gitops.sources.remote.login import Login


class Parameter(NamedTuple):
    flag: Literal["set", "set-string", "set-file"]
    name: str
    value: RenderInput


class Release(Struct, frozen=True):
    name: str = ""  # Defaults to the folder's name.
    namespace: str = "default"
    values: Sequence[RenderInput] = ()  # Later files override earlier ones.
    login: Login | None = None
    post_renderers: Sequence[Edits] = ()
    skips_crds: bool = False
    default_values: RenderInput | None = None  # Replaces the chart's values.yaml.
    parameters: Sequence[Parameter] = ()  # These override `values`.
    skips_hooks: bool = False
    skips_schema: bool = False
    post_renders_hooks: bool = False
    # The rest is what a stored release needs to know of its App.
    objects_namespace: str = ""  # For the objects that name none, if that is not `namespace`.
    common_metadata: Mapping[Any, dict[str, str]] = {}
    omit: Sequence[str] = ()
    repository: str | None = None  # Where the chart is from. None without an App, and then nothing is a reinstall.
    is_stored: bool = True  # If false, the chart is only rendered, as by `helm template`.
    storage_namespace: str = ""  # Empty for `namespace`.
    version_metadata: str = ""  # Replaces what follows the `+` in the chart's version.
    needs_new_version: bool = False  # An edit to the chart makes no revision until its version changes.
    stored_as: str = ""  # The name of the stored release, if several charts share `name`.

    @property
    def default_namespace(self) -> str:
        return self.objects_namespace or self.namespace


class Outline(Struct, frozen=True, omit_defaults=True):
    """What is known of a kustomization's output from the text of its files, without a build."""

    leads_further: bool = False  # It may hold a chart, or a deployer that reads other files.
    has_charts: bool = False
    has_ciphertext: bool = False
    # If it leads further: the files that are listed as resources, and the kustomizations and their patches.
    resources: frozenset[str] = frozenset()
    patches: frozenset[str] = frozenset()
    remotes: tuple[str, ...] = ()  # Its remote resources, as they are written.
    namespace: str = ""  # Set if all its namespaced objects are put there.
    generates: bool = False  # It may have ConfigMaps and Secrets that are written in another form.
    renames: bool = False  # It adds a prefix or a suffix to names.
    copies_fields: bool = False  # It may also put namespaces together from parts.
    hides_words: bool = False  # With escapes, encryption or another encoding.


class RootInputs(Struct, frozen=True, omit_defaults=True):
    """The files that a build root reads from its tree, found without fetching or rendering."""

    paths: frozenset[str] = frozenset()
    digest: str = ""
    is_partial: bool = False  # A component or a library chart, which renders nothing by itself.
    error: str = ""  # Why not all inputs could be read. If set, `paths` may be incomplete.
    may_declare: bool = False  # It is a kustomization that may render Apps, Clusters, Catalogs or Assets.
    has_deployers: bool = False  # It may render Flux or Argo CD objects.
    reads_outside: bool = False  # The fault is a path that leads above the top of the tree.
    outline: Outline = Outline()
