"""Random histories of edits, moves, drift and crashes, on both targets at once."""

import base64
import gzip
import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from gitops.model import ObjectId
from tests.support import effort
from tests.support import objects as o
from tests.support.crashes import failing

KINDS = {
    "ConfigMap": lambda name, n, notes: o.config_map(name, {f"key{n}": str(n)}, notes=notes),
    "Secret": lambda name, n, notes: o.secret(name, {f"key{n}": f"s3cret-{n}"}, notes=notes),
    "Deployment.apps": lambda name, n, notes: o.deployment(
        name, container={"image": f"app:{n}", **o.reads(name)}, notes=notes
    ),
}
KEYS = st.tuples(st.sampled_from(list(KINDS)), st.sampled_from("abc"))
FILES = st.sampled_from(["one.yaml", "two.yaml", "deep/three.yaml"])


def essence(live):
    if live["kind"] == "Deployment":
        return live["spec"]["template"]["spec"]["containers"][0]["image"]
    return live["data"] if live["kind"] == "ConfigMap" else sorted(live["data"])


def stored_record(space):
    if space.state:
        return json.dumps(json.loads(space.state.read_text())["records"]) if space.state.exists() else "[]"
    head = space.get(f"ConfigMap/gitops-system/gitops.{space.name}")
    return f"[{gzip.decompress(base64.b64decode(head['binaryData']['record.json.gz'])).decode()}]" if head else "[]"


class History(RuleBasedStateMachine):
    def __init__(self, workspaces):
        super().__init__()
        self.state, self.cluster = self.spaces = workspaces("state"), workspaces("cluster")
        self.wanted = {}
        self.uids = {}  # Of what has been wanted, without a break, since a run converged.
        self.cluster.kube.create(o.config_map("stranger", namespace=self.cluster.name))

    @rule(key=KEYS, version=st.integers(0, 2), file=FILES)
    def edit_or_move(self, key, version, file):
        self.wanted[key] = (version, file)

    @precondition(lambda self: self.wanted)
    @rule(data=st.data())
    def remove(self, data):
        key = data.draw(st.sampled_from(sorted(self.wanted)))
        del self.wanted[key]
        self.uids = {place: uid for place, uid in self.uids.items() if place[1] != key}

    @rule(key=KEYS, deletes=st.booleans())
    def drift(self, key, deletes):
        id = self.cluster.id(*key)
        if deletes:
            self.cluster.kube.delete(id)
            self.uids.pop((self.cluster, key), None)
        elif key[0] != "Deployment.apps" and self.cluster.get(id):
            self.cluster.kube.patch(id, {"data": {"key0": None, "byHand": "eA=="}}, "kubectl-edit")

    @rule(at=st.integers(1, 16), takes_effect=st.booleans(), is_fatal=st.booleans())
    def crash(self, at, takes_effect, is_fatal):
        for space in self.written():
            with failing(at, takes_effect, is_fatal):
                assert "s3cret" not in str(space.apply("--jobs", "1", code=None))

    @rule()
    def a_broken_commit_changes_nothing(self):
        for space in self.written():
            before = self.objects(space).keys()
            space.write("one.yaml", "kind: [")
            space.apply("--allow-delete", code=2)
            assert self.objects(space).keys() == before

    @rule()
    def apply(self):
        for space in self.written():
            planned = space.diff(code=None)
            assert space.apply().actions == planned.actions
            space.assert_in_sync()
            self.uids |= {(space, key): space.uid(*key) for key in self.wanted}
        on_state, on_cluster = ({key: essence(live) for key, live in self.objects(s).items()} for s in self.spaces)
        assert on_state == on_cluster and on_state.keys() == self.wanted.keys()

    @invariant()
    def nothing_wanted_or_foreign_is_deleted(self):
        assert {(space, key): space.uid(*key) for space, key in self.uids} == self.uids
        assert self.cluster.live("ConfigMap", "stranger")

    @invariant()
    def the_record_holds_all_that_was_created_and_no_secret(self):
        for space in self.spaces:
            text = stored_record(space)
            recorded = {str(ObjectId(*entry[0])) for record in json.loads(text) for entry in record["entries"]}
            assert recorded >= {space.id(*key) for key in self.objects(space)}
            assert "s3cret" not in text and "czNjcmV0" not in text

    def teardown(self):
        self.apply()

    def written(self):
        for space in self.spaces:
            for file in ("one.yaml", "two.yaml", "deep/three.yaml"):
                here = ((key, version) for key, (version, at) in self.wanted.items() if at == file)
                space.write(file, *(KINDS[kind](name, version, None) for (kind, name), version in here))
            space.write("anchor.yaml", o.manifest("v1", "ServiceAccount", "anchor"))
            yield space

    def objects(self, space):
        return {(kind, name): space.live(kind, name) for kind in KINDS for name in space.names(kind) - {"stranger"}}


def test_random_histories_keep_the_invariants(workspaces):
    run_state_machine_as_test(
        lambda: History(workspaces), settings=settings(max_examples=effort.times(5), stateful_step_count=16)
    )
