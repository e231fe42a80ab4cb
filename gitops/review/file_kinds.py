"""Tells from its name and its neighbours what a file is that no render has read."""

from __future__ import annotations

import posixpath
import re

from gitops.readers.paths import with_parents
from gitops.review.changed_files import ChangedFiles

# A file or folder with such a name puts everything beside it, and below, under that tool.
_MARKS = {
    "helmfile": re.compile(r"helmfile([-_.].*)?\.(ya?ml|gotmpl)|helmfile\.d"),
    "Fleet": re.compile(r"fleet\.ya?ml"),
    "Tanka": re.compile(r"tkrc\.yaml|jsonnetfile\.json"),
    "CUE": re.compile(r"cue\.mod"),
    "Kluctl": re.compile(r"\.kluctl\.ya?ml"),
    "kpt": re.compile(r"Kptfile"),
    "Talos": re.compile(r"talconfig\.ya?ml|talos"),
    "Ansible": re.compile(r"ansible\.cfg|ansible"),
    "cdk8s": re.compile(r"cdk8s\.ya?ml"),
    "Pulumi": re.compile(r"Pulumi\.ya?ml"),
}
_BY_FOLDER_NAME = ("Talos", "Ansible")  # A folder of that name says nothing about its neighbours.
_DEPLOY_CODE = ("cdk8s", "Pulumi")

_DOCUMENTS = re.compile(
    r"\.(md|mdx|markdown|rst|adoc|txt|pdf|png|jpe?g|gif|svg|ico|webp|drawio|excalidraw|puml)$"
    r"|(^|/)(licen[cs]e|copying|notice|authors|owners(_aliases)?|codeowners|maintainers|changelog|readme)[^/.]*$"
    r"|^docs?/|(^|/)mkdocs\.ya?ml$",
    re.IGNORECASE,
)
# Whatever else its name or its folder suggests.
_VALUES = re.compile(r"(^|/)[^/]*(values|secrets)[^/]*\.(ya?ml|json|gotmpl)$", re.IGNORECASE)
_DEVELOPMENT = re.compile(
    r"(^|/)\.(?!env\b|secrets?\b|argocd-|sourceignore|helmignore)[^/]*$"
    r"|^\.(github|gitlab|gitea|forgejo|circleci|buildkite|woodpecker|ci|renovate|vscode|idea|devcontainer|husky|task(file)?s?"
    r"|mise|config|claude|cursor|agents)/"
    r"|(^|/)(renovate\.json5?|Jenkinsfile[^/]*|azure-pipelines[^/]*|bitbucket-pipelines\.yml|cloudbuild\.ya?ml|buildspec\.ya?ml"
    r"|catalog-info\.ya?ml|Taskfile[^/]*|Makefile|[Jj]ustfile|Brewfile|(Docker|Container)file[^/]*|(docker-)?compose\.ya?ml"
    r"|mise\.toml|pyproject\.toml|package(-lock)?\.json|tsconfig\.json|go\.(mod|sum)|Cargo\.toml|pom\.xml)$"
    r"|\.(tf|tofu|tfvars|tftpl|hcl|tf\.json|tfvars\.json|lock|nix|mk|just|sh|bash|zsh|fish|ps1|bat|cmd|bats)$"
)
_CODE = re.compile(r"\.(py|rb|pl|go|rs|java|kt|cs|c|h|cpp|php|[cm]?js|jsx|tsx?|vue|s?css|html|proto)$")


def tool_of(path: str, changed: ChangedFiles) -> str:
    """The nearest tool, or ""."""
    for folder in reversed(["", *with_parents(path)[:-1]]):
        names = changed.names_in(folder)
        for tool, mark in _MARKS.items():
            marks = (name for name in names if "." in name or tool not in _BY_FOLDER_NAME)
            if any(map(mark.fullmatch, marks)) or (
                tool in _BY_FOLDER_NAME and mark.fullmatch(posixpath.basename(folder))
            ):
                return tool
    return ""


def is_inert(path: str, tool: str) -> bool:
    """Whether it is documentation, a setting of CI or of an editor, a script, Terraform or a program's source."""
    if _CODE.search(path):
        return tool not in _DEPLOY_CODE
    is_mark = any(mark.fullmatch(posixpath.basename(path)) for mark in _MARKS.values())
    return not (is_mark or (tool and _VALUES.search(path))) and bool(
        _DOCUMENTS.search(path) or _DEVELOPMENT.search(path)
    )
