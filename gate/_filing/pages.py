"""The two papers as pages to print. Each is one file, with no script and no network."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from gate._filing import chai, section_1557
from gate._filing.declared import MISSING, Declared
from gate._filing.facts import DISCLAIMER, Facts
from gate.words import printable


def card_page(facts: Facts, declared: Declared) -> str:
    return _render("card.html.jinja", facts=facts, card=chai.card(facts, declared))


def record_page(facts: Facts, declared: Declared) -> str:
    tests = section_1557.tests_by_attribute(facts)
    return _render("record.html.jinja", facts=facts, declared=declared, tests=tests)


def _render(name: str, **values: object) -> str:
    loader = PackageLoader("gate._filing")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters["in_words"] = _in_words
    page = jinja.get_template(name).render(DISCLAIMER=DISCLAIMER, MISSING=MISSING, **values)
    return "\n".join(map(printable, page.split("\n")))


def _in_words(name: str) -> str:
    """Writes a name of the schema, such as AISystemFacts, as "AI system facts"."""
    first, *rest = re.findall("AI|[A-Z][a-z]+", name)
    return " ".join([first, *map(str.lower, rest)])
