import pytest
import yaml

from gitops.errors import SourceError
from gitops.sources.remote.versions import newest
from tests.support.workspace import Folder, call

VERSIONS = [
    "0.0.1",
    "0.0.2",
    "0.1.0",
    "0.1.5",
    "1.0.0",
    "1.2.0",
    "1.2.7",
    "1.3.0-rc.1",
    "1.3.0",
    "2.0.0-beta.1",
    "v2.1.0",
    "3.0.0-rc.1",
]
RANGES = [
    *(
        "*",
        "1",
        "1.2",
        "1.x",
        "1.2.x",
        "=1.2.0",
        "v1.2.0",
        "~1",
        "~1.2.3",
        "~>1.2",
        "~0.0.0",
        "^1.2",
        "^0",
        "^0.0",
        "^0.1",
        "^0.0.1",
    ),
    *(
        ">1",
        ">1.2",
        ">2",
        "<=1",
        "<=1.2",
        "<1.2",
        "=<1.2.0",
        ">= 1.0, < 2",
        "1.0 - 1.2",
        "0.1.x || 1.2.x",
        "!=2.1.0",
        "!=2.x",
    ),
    *("<2 !=1.3", ">=1.0.0-0", ">=1.0.0-0 <2.0.0", "<1.3.0-rc.2", "^1.0.0-0", "1.x-0 || 0.1.0"),
]


def test_a_range_admits_what_helm_admits(tmp_path):
    """Helm's `semverCompare` is the library that Helm, Flux and Argo CD choose versions with."""
    template = """ranges:
{{- range $range := .Values.ranges }}
  {{ quote $range }}: [{{ range $.Values.versions }}{{ if semverCompare $range . }}{{ quote . }}, {{ end }}{{ end }}]
{{- end }}"""
    chart = Folder(tmp_path).chart("ranges", {"all.yaml": template}, {"ranges": RANGES, "versions": VERSIONS})
    theirs = yaml.safe_load(call("helm", "template", chart))["ranges"]
    assert {wanted: [version for version in VERSIONS if newest(wanted, [version])] for wanted in RANGES} == theirs


@pytest.mark.parametrize("wanted", ["latest", ">>1", "1 ||", "1.0.0-"])
def test_what_is_no_range_is_an_error(wanted):
    with pytest.raises(SourceError, match="not a version range"):
        newest(wanted, VERSIONS)
