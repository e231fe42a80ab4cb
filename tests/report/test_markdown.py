import re
from html.parser import HTMLParser

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support import objects as o

RBAC = "rbac.authorization.k8s.io"
OURS = {
    "h3",
    "h4",
    "p",
    "ul",
    "li",
    "strong",
    "code",
    "pre",
    "details",
    "summary",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}
PIECES = [
    "```",
    "~~~",
    "`",
    "\n",
    "\r",
    " ",
    "</details>",
    "</code>",
    "<img src=x>",
    "<!--",
    "@someone",
    "#12",
    "[a](b)",
    "|",
    "*a*",
    "\x1b[2J",
    "\n::error::x",
    "##[group]",
    "\n/merge",
    "&lt;",
    "\\",
    "www.example.com",
    "\u202e",
]


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.open, self.outside_code = [], [], ""
        self.feed(MarkdownIt("commonmark").enable("table").render(markdown))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, text):
        self.outside_code += "" if "code" in self.open else text


def comment(state):
    return state.diff(output="markdown", code=None).out


@settings(max_examples=80)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join))
def test_manifest_text_stays_text(state, text):
    def version(n):
        name = re.sub(r"[/%\x00-\x1f]", "", text) + str(n)
        subjects = [{"kind": "User", "name": text}]
        binding = o.manifest(f"{RBAC}/v1", "ClusterRoleBinding", name, roleRef={"name": text}, subjects=subjects)
        return binding | {text: 1}, o.config_map("a", {text: f"{text}{n}", "lines": f"{text}\n{n}\n{text}"})

    state.state.unlink(missing_ok=True)
    file = re.sub(r"[/\0]", "", f"f{text}.yaml")
    for n in range(2):
        state.write(file, *version(n))
        markdown = comment(state)
        state.apply()
    state.remove(file)
    page = Page(markdown)
    assert set(page.tags) <= OURS and not page.open and page.tags.count("details") == 2
    assert not re.search(r"[@#<`\[/]|www", page.outside_code)
    assert not re.search(r"[\x1b\r\u202e]|##\[|^\s*::|^/", markdown, re.MULTILINE)


def test_identical_changes_are_grouped(state):
    for image in ("app:1", "app:2"):
        state.set(*(o.deployment(f"d{n}", container={"image": image}) for n in range(30)))
        markdown = comment(state)
        state.apply()
    assert markdown.count("+ app:2") == 1 and "30 objects alike" in markdown and "d29" in markdown


def test_a_huge_change_fits_by_cutting_detail_and_keeps_every_delete_and_count(state):
    state.set(*(o.config_map(f"an-old-name-{n}") for n in range(2500)))
    state.apply()
    big = {"text": "é long line\n" * 300}
    state.set(
        *(o.config_map(f"c{n}", big) for n in range(300)),
        *(o.deployment(f"d{n}", container=o.reads(f"x{n}")) for n in range(400)),
    )
    markdown = comment(state)
    assert len(markdown.encode()) <= 65_000 and not Page(markdown).open
    assert set(re.findall(r"an-old-name-(\d+)", markdown)) == set(map(str, range(2500)))
    assert "2500 DeleteHeld, 400 DanglingReference" in markdown and "more changes do not fit" in markdown


def test_an_error_is_a_comment_too(state):
    state.set("a: [")
    assert "`app.yaml:1`" in state.diff(output="markdown", code=2).out
