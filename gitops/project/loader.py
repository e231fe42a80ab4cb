"""Opens a Project from a location and flags."""

from __future__ import annotations

import os
import posixpath
import re

from gitops.core.structs import replace
from gitops.errors import UsageError
from gitops.events import Listener, Remark, silent
from gitops.options import Options, StrPath
from gitops.project.config import last_good_config, read_config
from gitops.project.project import Project
from gitops.sources.build_context import BuildContext
from gitops.sources.checkout import FolderTree
from gitops.sources.remote.address import mirrors_from_flags
from gitops.sources.settings import NAME_RULE
from gitops.sources.source import open_source
from gitops.sources.temp_files import remove_abandoned_secrets
from gitops.sources.validation import DNS_LABEL


def open_project(
    location: StrPath, options: Options, listener: Listener = silent, tolerate_bad_config: bool = False
) -> Project:
    check_names(options)
    if (options.rehearse or options.kube_version) and options.base is None:
        raise UsageError("--rehearse and --kube-version are for a review, and need --base.")
    build = build_context_for(options, listener)
    source = open_source(os.fspath(location), options.path, options.ref, build)
    config = last_good_config(source, build) if tolerate_bad_config else read_config(source)
    return with_outer_bases(Project(source, config, options, build))


def with_outer_bases(project: Project) -> Project:
    """If neither Git nor gitops.yaml bounds the source, widens it to include the bases and charts that it uses."""
    wider, source = project, project.source
    while not source.in_git and source.config_file is None and source.top.parent != source.top:
        if not any(inputs.reads_outside for inputs in wider.roots.inputs.values()):
            return wider
        source = replace(
            source,
            top=source.top.parent,
            tree=FolderTree(source.top.parent),
            start=posixpath.join(source.top.name, source.start).rstrip("/"),
        )
        wider = replace(project, source=source, earlier=project.scan)
    return project


def build_context_for(options: Options, listener: Listener) -> BuildContext:
    remove_abandoned_secrets()
    build = BuildContext(options.offline, lambda message: listener(Remark(message)))
    build.mirrors = build.trusted_mirrors = mirrors_from_flags(options.mirror)
    if options.base is not None:
        # No remote is trusted until the base commit has shown that the pull request did not add it.
        build.stand_in_salt, build.trusted = os.urandom(16), set()
    return build


def check_names(options: Options) -> None:
    names = {
        "--project": options.project,
        "--namespace": options.namespace,
        "--record-namespace": options.record_namespace,
    }
    # In a review it may also name an entry point, which is any path.
    if options.base is None:
        for text in options.only:
            if not re.fullmatch(r"([\w./-]+)(@[\w-]+)?|@[\w-]+", text):
                raise UsageError(f"--only takes APP, APP@CLUSTER or @CLUSTER, and {text!r} is none of them.")
    for flag, name in names.items():
        if name is not None and not DNS_LABEL.fullmatch(name):
            raise UsageError(f"{flag} must be {NAME_RULE}.")
