"""Random edits to real manifests, planned both by prediction and by the server."""

import copy
import json
import random

import gitops
from gitops.model import ObjectId


def places(value, steps=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*steps, key)
        yield from places(child, (*steps, key))


def edited(manifest, rng):
    """One to three edits: a value changed or zeroed, a field dropped, a key or an item added, or a list reordered."""
    result = copy.deepcopy(manifest)
    for _ in range(rng.randint(1, 3)):
        fixed = {("apiVersion",), ("kind",), ("metadata",), ("metadata", "name"), ("metadata", "namespace")}
        if not (choices := [steps for steps in places(result) if steps not in fixed]):
            break
        *above, key = rng.choice(choices)
        parent = result
        for step in above:
            parent = parent[step]
        value, how = parent[key], rng.random()
        if how < 0.35:
            del parent[key]
        elif how < 0.45:
            parent[key] = type(value)()
        elif isinstance(value, bool):
            parent[key] = not value
        elif isinstance(value, int | str):
            is_secret = result["kind"] == "Secret" and above == ["data"]
            parent[key] = "eA==" if is_secret else value + (1 if isinstance(value, int) else "1")
        elif isinstance(value, list) and len(value) > 1 and how < 0.75:
            rng.shuffle(value)
        elif isinstance(value, list) and value:
            item = copy.deepcopy(value[0])
            value.insert(
                rng.randint(0, len(value)),
                item | {"name": "added"} if isinstance(item, dict) and "name" in item else item,
            )
        elif isinstance(value, dict):
            value["added"] = "eA=="
    return result


def compare_predictions(kube, source, scratch, seeds, **settings):
    """Gives how many edits the server accepted, and those for which the prediction differed."""
    settings = {"cluster": True, "kubeconfig": kube.plane.kubeconfig, "project": "prediction", **settings}
    manifests = [resource.manifest for resource in gitops.load(source, gitops.Options(**settings))]
    scratch.mkdir(exist_ok=True)
    (scratch / "all.json").write_text(json.dumps(manifests))
    assert gitops.apply(scratch, gitops.Options(**settings)).converged
    accepted, misses = 0, []
    for seed in seeds:
        rng = random.Random(seed)
        # A custom object is never dry-run beside a change to its CRD, so the two take turns.
        edits = [
            edited(manifest, rng) if (manifest["kind"] == "CustomResourceDefinition") == (seed % 5 == 0) else manifest
            for manifest in manifests
        ]
        try:
            (scratch / "all.json").write_text(json.dumps(edits))
            gitops.load(scratch, gitops.Options(**settings))
        except gitops.InputError as error:
            print(f"Seed {seed} is left out: {error}")
            continue
        asked, guessed = (
            {change.id: change for change in gitops.plan(scratch, gitops.Options(predict=predict, **settings)).changes}
            for predict in (False, True)
        )
        for edit, original in zip(edits, manifests, strict=True):
            id = ObjectId.of(original)
            if edit != original and not (id in asked and (asked[id].refusal or not asked[id].checked)):
                accepted += 1
                truth, guess = (_essence(side.get(id)) for side in (asked, guessed))
                if truth != guess:
                    misses.append(
                        f"seed {seed}, {id}: server {sorted(truth - guess)}, predicted {sorted(guess - truth)}"
                    )
    return accepted, misses


def _essence(change):
    fields = change.fields if change else ()
    return {f"{field.path}: {json.dumps([field.old, field.new], sort_keys=True)}" for field in fields} | {
        change.verb if change else ""
    }
