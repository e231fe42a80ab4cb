import random

from gitops.reconcile.schema.canonical import canonical_quantity, parse_quantity
from tests.support import objects as o


def test_two_quantities_are_equal_just_where_the_server_stores_them_alike(kube):
    rng = random.Random(1)
    numbers = ["0", "1", "0.1", "1.5", "1000", "1024", "2048", "2000", "1536", "0.001", "1000000", ".5", "+3", "010"]
    suffixes = ["", "m", "k", "M", "G", "Ki", "Mi", "Gi", "e3", "E2"]
    given = {f"example.com/q{n}": rng.choice(numbers) + rng.choice(suffixes) for n in range(200)}
    spec = {"limits": [{"type": "PersistentVolumeClaim", "max": {"storage": "1", **given}}]}
    limits = o.manifest("v1", "LimitRange", "probe", spec=spec)
    stored = kube.call("POST", "/api/v1/namespaces/default/limitranges?dryRun=All", limits)["spec"]["limits"][0]["max"]
    for name, text in given.items():
        if parse_quantity(text) * 1000 % 1 == 0:
            assert canonical_quantity(text) == canonical_quantity(stored[name]), text
            assert parse_quantity(canonical_quantity(text)) == parse_quantity(text)
