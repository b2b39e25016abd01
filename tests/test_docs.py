"""The manual names only commands, flags, pages and limits that exist."""

import re

import pytest

from gate import limits
from tests.support import ROOT, cli, reference

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_command_reference_is_true_to_help():
    text = (ROOT / "docs/commands.md").read_text()
    assert text == reference.page(), "run `make reference`"
    for words in reference.commands():
        section = text.split(f"\n## {words.split(' ', 1)[1]}\n")[1].split("\n## ")[0]
        flags = r"(?<![\w-])--[a-z][\w-]+"
        shown = cli(*words.split()[1:], "--help").stdout
        assert set(re.findall(flags, shown)) == set(re.findall(flags, section))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_on_a_page_exists_with_its_flags(page):
    known = reference.commands()
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in re.findall(r"mfarm-gate [a-z][^#\n]*", re.sub(r"\\\n|\n +(?=\[)", " ", block)):
            [context] = [own for words, own in known.items() if f"{line} ".startswith(f"{words} ")]
            flags = {flag for option in context.command.params for flag in (*option.opts, *option.secondary_opts)}
            assert set(re.findall(r"--[a-z][\w-]+", line)) <= flags, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_the_limits_are_those_on_the_security_page():
    table = (ROOT / "docs/security.md").read_text().split("## Limits")[1].split("\n## ")[0]
    for name, value in vars(limits).items():
        assert not name.isupper() or re.search(rf"(?<![\d,]){value:,}(?![\d,])", table), name
