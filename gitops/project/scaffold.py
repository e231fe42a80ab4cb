"""`gitops init`: writes a `gitops.yaml` to start from."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from gitops.core.structs import replace
from gitops.errors import GitopsError, TargetError, UsageError
from gitops.options import Options, StrPath
from gitops.project.config import Config
from gitops.project.destination import flags_name_a_cluster, name_from_folder, open_cluster, open_destination
from gitops.project.instances import conflicting_folders
from gitops.project.loader import open_project
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.target import Target
from gitops.sources.scan import CONFIG_NAMES
from gitops.sources.yaml_reader import read_plain
from gitops.targets.cluster.kubeconfig import find_access
from gitops.targets.state.target import StateTarget

_EXAMPLES = """
# Files to leave out, as .gitignore patterns.
# exclude: [docs/**]

# Consent to deletes that would otherwise be held: IDs or globs.
# allowDelete: [Namespace/old-shop]

# Fields that are neither shown nor overwritten.
# ignore: [{id: "Deployment.apps/*", paths: [spec.replicas]}]
"""
_APP = """\
apiVersion: gitops/v1
kind: App
metadata:
  name: "{name}"
spec:
  source:
    path: {path}
  suspend: true
"""


def write_config(location: StrPath, options: Options, exclude: Sequence[str] = ()) -> Path:
    folder = Path(location, options.path or "")
    path = folder / CONFIG_NAMES[0]
    for name in CONFIG_NAMES:
        if os.path.lexists(folder / name):
            raise UsageError(f"{folder / name} exists already, and was left as it is.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        text = _config_text(folder, replace(options, path=None, ref=None))
        if exclude:
            items = "".join(f"\n  - {_scalar(pattern)}" for pattern in exclude)
            text = text.replace("# exclude: [docs/**]", f"exclude:{items}")
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
    return path


def offer_apps(folder: Path) -> Path | None:
    """If several overlays or charts define the same objects, writes a suspended App for each, to choose from."""
    path = folder / "apps.yaml"
    with suppress(GitopsError, OSError):
        expansion = open_project(folder, Options(offline=True)).expansion(builtin_kinds())
        if folders := conflicting_folders(expansion):
            names = {folder: name_from_folder(Path(folder.replace("/", "-"))) for folder in folders}
            apps = (_APP.format(name=name, path=_scalar(folder)) for folder, name in names.items())
            with path.open("x", encoding="utf-8") as stream:
                stream.write("# These define the same objects. Remove `suspend` from the one that this cluster runs.\n")
                stream.write("---\n".join(apps))
            return path
    return None


def other_projects(folder: Path) -> list[str]:
    """A hint for each other project in the state file, such as one that was named after the folder."""
    with suppress(GitopsError):
        project = open_project(folder, Options())
        if not project.config.context:
            destination = open_destination(project, threading.Event())
            assert isinstance(destination.target, StateTarget)
            return [
                f"The state file has objects of project {name}. To take them over, run: gitops apply {folder} --adopt"
                for name in sorted(destination.target.projects() - {destination.project_name})
            ]
    return []


def _config_text(folder: Path, options: Options) -> str:
    found = open_project(folder, options)
    # The new file replaces any gitops.yaml in a parent folder.
    project = replace(found, config=Config(), source=replace(found.source, config_file=None))
    on_state = replace(project, options=Options(state=options.state, project=options.project))
    name = open_destination(on_state, threading.Event()).project_name
    lines = ["# The owner of these objects. A project prunes only what it applied.", f"project: {_scalar(name)}", ""]
    if flags_name_a_cluster(project):
        access = find_access(options.context, None if options.kubeconfig is None else os.fspath(options.kubeconfig))
        lines += [f"context: {_scalar(access.context)}"] if access.context else []
        lines += _identity(open_cluster(project, threading.Event()))
    elif options.state is not None:
        lines.append(f"state: {_scalar(os.path.relpath(options.state, folder))}")
    else:
        lines += ["# The kubeconfig context to apply to. Without one, objects go to a state file.", "# context: prod"]
    lines += ["", "# For objects that name no namespace."]
    lines.append(f"namespace: {_scalar(options.namespace)}" if options.namespace else "# namespace: shop")
    if options.entry_point is not None:
        lines += ["", "# Where Flux or Argo CD would start.", f"entryPoint: {_scalar(options.entry_point)}"]
    lines += [f"recordNamespace: {_scalar(options.record_namespace)}"] if options.record_namespace else []
    return "\n".join(lines) + "\n" + _EXAMPLES


def _identity(target: Target) -> list[str]:
    comment = "# The UID of kube-system. If the context ever points to another cluster, gitops refuses to run."
    uids = []
    with closing(target), suppress(TargetError):
        uids = list(target.identities().values())
    lines = [comment, f"clusterId: {_scalar(uids[0])}" if uids else "# clusterId:"]
    if uids[1:]:
        comment = "# The UID of the inventory's namespace, for accounts that may not read kube-system."
        lines += [comment, f"namespaceId: {_scalar(uids[1])}"]
    return lines


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[\w./][\w./@-]*", text) and read_plain(text) == text
    return text if is_plain else json.dumps(text, ensure_ascii=False)
