"""The fields that change with every new version, and mean nothing by themselves."""

from __future__ import annotations

import re

from gitops.reconcile.diff.fields import FieldChange

_CHART_LABEL = re.compile(r'metadata\.labels(\.chart|\["(helm\.sh/chart|app\.kubernetes\.io/version)"\])$')
_CHECKSUM = re.compile(r'(?i)metadata\.annotations\W+([\w.-]+/)?[\w.-]*(checksum|config-digest)[\w./-]*("\])?$')
_SUM = re.compile(r"(?=.*\d)[\w+/=:-]{8,}")


def is_version_mark(field: FieldChange) -> bool:
    """A label with a chart's or an application's version, or a checksum of some other object."""
    is_edit = field.old is not None and field.new is not None and not field.drift
    is_sum = field.sensitive or all(_SUM.fullmatch(str(side)) for side in (field.old, field.new))
    return is_edit and bool(_CHART_LABEL.search(field.path) or (is_sum and _CHECKSUM.search(field.path)))


def is_chart_label(field: FieldChange) -> bool:
    return bool(_CHART_LABEL.search(field.path)) and not field.drift
