"""The pure parts of keeping a chart's random values: finding the calls, and finding the old value."""

from itertools import permutations

import pytest

from gitops.render.helm.calls import restored, rewritten, sites_in
from gitops.render.helm.matching import Order, old_values, varying_parts

FILE = "chart/templates/a.yaml"


@pytest.mark.parametrize(
    ("template", "functions"),
    [
        ("{{ randAlphaNum 5 }}", ["randAlphaNum"]),
        ("{{- $a := 5 | randAlpha | lower | quote -}}", ["randAlpha", "derived"]),
        ("{{ sha256sum (randAscii 5) }} {{ sha256sum $a }}", ["randAscii", "derived"]),
        ("{{ default (randAlpha 5) .Values.a | upper }}", ["randAlpha"]),
        ('{{ if eq (date "2006" now) "1" }}{{ now.Year }}{{ end }}', ["now", "now"]),
        ("{{ now | unixEpoch | sha256sum }}", ["now", "derived"]),
        ('{{ (genCA "a)" 1).Cert }}', ["genCA"]),
        ("{{/* randAlpha 5 }} */}} randAlpha {{ .now }} {{ $uuidv4 }} {{ .Values.randAlpha }}", []),
        ('{{ print "randAlpha 5" }}', []),
        ('{{ tpl "{{ uuidv4 }}" . }}', ["uuidv4"]),
        ('{"a": "{{ printf \\"%s }}\\" (randAlpha 5) }}"}', ["randAlpha"]),
        ("{{ randAlpha 5 ", []),
        ("{ a: {{{ randAlpha 5 }}: 1} }", []),
    ],
)
def test_calls_are_found_only_where_go_would_run_them(template, functions):
    assert [site.call.function for site in sites_in({FILE: template.encode()})] == functions


def test_a_rewritten_value_keeps_its_lines_and_can_be_restored():
    text = 'é {{ randAlpha 5 | lower }}\n{{ genCA "a" 1 }}\n{{ now | date "2006" }} {{ randInt 1 5 }}'
    changed = rewritten({"values/0.yaml": text.encode()}, lambda site: "")["values/0.yaml"].decode()
    assert changed != text and changed.count("\n") == 2 and restored(changed) == text


@pytest.mark.parametrize(
    ("new", "old", "found"),
    [
        ("NEW-1", "a longer one", {"NEW-1": "a longer one"}),
        ("db://me:NEW-1@new", "db://me:old-1@old", {"NEW-1": "old-1"}),
        ("NEW-1/NEW-2", "old-1/old-2", {"NEW-1": "old-1", "NEW-2": "old-2"}),
        ("k = NEW-1\nk = NEW-2", "k = old-1\nk = old-2", {"NEW-1": "old-1", "NEW-2": "old-2"}),
        (
            "[a]\nk = NEW-1\n[c]\nk = NEW-2\n[b]\nk = NEW-3",
            "[a]\nk = old-1\n[b]\nk = old-3",
            {"NEW-1": "old-1", "NEW-3": "old-3"},
        ),
        ("[c]\nk = NEW-1", "[a]\nk = old-1\n[b]\nk = old-2", {}),
        ("bob:NEW-1", "ann:old-1", {}),
        ("jobob:NEW-1", "bob:old-1", {}),
    ],
)
def test_an_old_value_is_found_by_its_place_or_not_at_all(new, old, found):
    assert old_values(new, old, [f"NEW-{n}" for n in (1, 2, 3) if f"NEW-{n}" in new], lambda *_: True) == found


RECORDS = {
    "name first": "- name: {0}\n  password: {1}\n  role: user",
    "name last": "- password: {1}\n  user: {0}",
    "nested": "{0}:\n  auth:\n    password: {1}",
    "section": "[{0}]\npassword = {1}",
    "paragraph": "password = {1}\nuser = {0}\n",
    "json": '  {{\n    "password": "{1}",\n    "user": "{0}"\n  }},',
    "flags": "--{0}-password\n{1}",
    "flat, name first": "user {0}\npassword {1}",
    "flat, name last": "password {1}\nuser {0}",
}


@pytest.mark.parametrize("form", RECORDS)
def test_a_password_never_passes_to_another_user(form):
    def text(users, age):
        return "\n".join(RECORDS[form].format(user, f"{age}-{user.upper()}") for user in users)

    users = ["ann", "bob", "eve"]
    for count in (2, 3):
        for after in (list(each) for n in (1, 2, 3, 4) for each in permutations([*users, "new"], n)):
            before, values = users[:count], [f"NEW-{user.upper()}" for user in after]
            found = old_values(
                text(after, "NEW"), text(before, "OLD"), values, lambda _, old: "OLD-" in old, Order.LISTED
            )
            right = {f"NEW-{user.upper()}": f"OLD-{user.upper()}" for user in after if user in before}
            assert found.items() <= right.items() if form.startswith("flat") and after != before else found == right


def test_values_with_no_label_keep_their_order_only_while_their_list_is_the_same():
    for order, count in ((Order.LISTED, 2), (Order.UNKNOWN, 0)):
        for gap in (",", "\n"):
            found = old_values(f"NEW-1{gap}NEW-2", f"old-1{gap}old-2", ["NEW-1", "NEW-2"], lambda *_: True, order)
            assert len(found) == count


def test_the_varying_parts_are_whole_words():
    assert varying_parts("a = abc1, b = 2\nc = xyz", "a = abd2, b = 2\nc = xyz") == {"abc1"}
    assert varying_parts("key: a!b c;", "key: x y?z!;") == {"a!b c"}
