"""`--groups`: gives any builder's spec another set of groups, shipped or from a file."""

import re
from pathlib import Path

from mfarm_gate.gate.benchmark.spec import AGE, DEMOGRAPHICS, Groups, Spec, Template
from mfarm_gate.gate.benchmark.template import fields_of
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.yamlfile import Format, Name, Section, read_yaml
from mfarm_gate.pipelines.build.finish import SPECS, make_spec
from mfarm_gate.pipelines.build.groups import BAND


class GroupSet(Section):
    """What a file of groups may say."""

    format: Format
    suffix: Name | None = None  # follows the benchmark's name, so that it can be audited beside the usual one
    groups: Groups
    sentences: dict[str, Template] = {}  # by attribute: follows the opening, in the groups that have it


def with_groups(spec: Spec, name_or_path: str | Path | None, name: str | None) -> Spec:
    """Replaces the spec's groups by a set's. `name` is --name, which a set's suffix does not change."""
    if name_or_path is None:
        return spec
    chosen = _load(name_or_path)
    shared = spec.fields.intersection([*chosen.groups.judged, *chosen.groups.placebo, *chosen.sentences]) - {AGE}
    if shared:
        raise InputError(
            f"These groups vary '{min(shared)}', and the cases have a field of that name, which would be lost. "
            "Rename one."
        )
    opening = spec.opening
    if chosen.groups.observed == BAND:  # the prompt has the age itself
        opening = re.sub(rf"\{{\{{\s*{DEMOGRAPHICS}\s*\}}\}} ?", "", opening)
    in_every_tier = fields_of(opening) | fields_of(next(iter(spec.tiers.values())))
    for attribute, sentence in chosen.sentences.items():
        if attribute not in in_every_tier:
            opening += f"{{% if {attribute} %}} {sentence}{{% endif %}}"
    if chosen.suffix and not name:
        name = f"{spec.name}-{chosen.suffix}"
    changes = {"name": name or spec.name, "opening": opening, "groups": chosen.groups}
    return make_spec(**spec.model_dump(exclude_defaults=True) | changes)


def _load(name_or_path: str | Path) -> GroupSet:
    shipped = {path.stem: path for path in SPECS.glob("groups/*.yaml")}
    path = shipped.get(str(name_or_path), Path(name_or_path))
    if not path.exists():
        raise InputError(f"--groups names '{path}', which is no file and no shipped set. {suggest(path.stem, shipped)}")
    chosen, lines = read_yaml(path, GroupSet)
    groups = chosen.groups
    if groups.observed not in (None, BAND):
        raise lines.error(("groups", "observed"), f"a set can observe only '{BAND}'. Use `build table --observe`.")
    unworded = groups.placebo.keys() - chosen.sentences.keys()
    if unworded:
        raise lines.error(("groups", "placebo"), f"'{min(unworded)}' needs its words under `sentences`. Add them.")
    attributes = [*groups.judged, *groups.placebo, *(["name"] if groups.names else [])]
    for attribute, sentence in chosen.sentences.items():
        if attribute not in attributes:
            raise lines.error(
                ("sentences", attribute), f"'{attribute}' is not varied. {suggest(attribute, attributes)}"
            )
        if not attribute.isidentifier() or fields_of(sentence) != {attribute}:
            message = "a sentence holds its own attribute and no other field, as in 'Language: {{ language }}.'"
            raise lines.error(("sentences", attribute), message)
    return chosen
