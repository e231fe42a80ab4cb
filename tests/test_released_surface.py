"""What a release offered to programs stays. `released_surface.json` is only ever added to."""

import json
from pathlib import Path

from tests.support.surface import surface


def test_nothing_that_was_released_has_gone(tmp_path):
    released, now = json.loads(Path(__file__).with_name("released_surface.json").read_text()), surface(tmp_path)
    assert all(released.values())
    assert [
        f"{section}: {line}" for section in released for line in released[section] if line not in now[section]
    ] == []
