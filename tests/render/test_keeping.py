"""Whatever is edited, each user keeps their own password or the revision is held. A function stands in for Helm."""

import json
import random
import string
from functools import partial
from urllib.parse import quote

import pytest
import yaml

from gitops.model import Document, Location
from gitops.render.helm.comparison import Earlier
from gitops.render.helm.dry_run import Output
from gitops.render.helm.keeping import render_keeping
from gitops.sources.manifests import FileContents
from tests.support import objects as o

USERS = ["ann", "bob", "eve", "joe"]
FORMS = {
    "yaml": lambda host, rows: yaml.safe_dump({"host": host, "users": rows}),
    "json": lambda host, rows: json.dumps({"host": host, "users": rows}, indent=1),
    "url": lambda host, rows: "\n".join(f"db://{row['user']}:{quote(row['password'], '')}@{host}" for row in rows),
    "ini": lambda host, rows: "\n".join(f"[{row['user']}]\nkey={row['password']}\nhost={host}" for row in rows),
}


def render(form, draw, users, host, recorder):
    rows = []
    for user in users:
        if (password := recorder.ask("site", "randAscii", "[]")) is None:
            recorder.report(password := draw())
        rows.append({"password": password, "user": user})
    manifest = o.config_map("users", {"text": FORMS[form](host, rows)})
    return Output(FileContents([Document(manifest, Location("users.yaml", 1))]), recorder.draws)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alphabet", [string.ascii_letters, string.ascii_letters + string.punctuation + " "])
def test_each_user_keeps_their_password_or_the_revision_is_held(form, alphabet):
    rng = random.Random(form + alphabet)
    chart = partial(render, form, lambda: "".join(rng.choices(alphabet, k=12)))
    for turn in range(150):
        before = rng.sample(USERS, rng.randint(2, 3))
        after = before if turn % 2 else rng.sample(USERS, rng.randint(1, 3))
        first = render_keeping(partial(chart, before, "old"), Earlier(lambda _: []), "", renews=False)
        stored = [document.manifest for document in first.output.contents.documents]
        earlier = Earlier(lambda _: [], stored, first.passwords, first.output.draws)
        second = render_keeping(partial(chart, after, rng.choice(["old", "new"])), earlier, "", renews=True)
        if second.lost:
            assert after != before
            continue
        old = {user: draw.value for user, draw in zip(before, first.output.draws, strict=True)}
        for user, draw in zip(after, second.output.draws, strict=True):
            assert draw.value == old[user] if user in old else draw.value not in old.values()
