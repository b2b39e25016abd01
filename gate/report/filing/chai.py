"""The Applied Model Card of the Coalition for Health AI, in version 0.2 of its schema."""

import json
import re
from typing import TypeAlias
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mfarm_gate.gate.explain.comparison import further_recorded
from mfarm_gate.gate.report.filing.facts import DISCLAIMER, MISSING, Facts, to_page
from mfarm_gate.gate.report.filing.figures import LabelledFigure, alert_figures, own_figures, real_figures
from mfarm_gate.gate.text import listed, printable

NAMESPACE = "https://mc.chai.org/v0.2/schema.xsd"
_USEFULNESS = ("balanced_accuracy", "accuracy", "auroc", "tpr_worst")
_FAIRNESS = ("tpr_gap", "fpr_gap", "yes_rate_gap", "flip_rate", "mfarm", "mfarm_material", "fab", "fab_material")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$]|&(?=#?\w+;)|:(?=//)|^[#+=:-]|^\d+[.)](?= |$)")  # each ends in its mark

Card: TypeAlias = dict[str, "str | list[LabelledFigure] | Card"]  # by the schema's names, in its order


def to_xml(facts: Facts) -> str:
    """Writes the card. Its readers take each text for Markdown, so markup is escaped."""
    root = Element("AppliedModelCard", xmlns=NAMESPACE)
    _fill(root, _card(facts))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def to_html(facts: Facts) -> str:
    """Writes the same card as a page to print."""
    return to_page("card.html.jinja", facts, card=_card(facts), in_words=_in_words)


def _card(facts: Facts) -> Card:
    """Fills the card with plain text."""
    says, audit, version = facts.declaration.says, facts.audit, facts.statement.version
    origins = audit.candidate.origins if audit.candidate else {}
    method = f"Judged by mfarm-gate under the policy {facts.policy_title}. {facts.signature}"
    notes = [f"From the audit: {note}" for note in facts.notes]
    usefulness, fairness = [], []
    for benchmark in audit.benchmarks:
        if cells := audit.cells_of(benchmark.name):
            usefulness += [*own_figures(_USEFULNESS, cells, f" in {benchmark.name}"), *alert_figures(audit, benchmark)]
            for attribute in further_recorded(cells[0]):
                fairness += real_figures(audit, benchmark.name, attribute)
            fairness += own_figures(_FAIRNESS, cells, f" in {benchmark.name}")
    base = says("foundation_model")
    if "adapter" in origins:
        base += "\n\n" + f"The audited adapter's base is {origins['base']}."
    return {
        "BasicInfo": {
            "ModelName": version.name,
            "ModelDeveloper": says("developer"),
            "DeveloperContact": says("contact"),
        },
        "ReleaseInfo": {
            "ReleaseStage": says("release_stage"),
            "ReleaseDate": says("release_date"),
            "ReleaseVersion": str(version.number),
            "GlobalAvailability": says("availability"),
            "RegulatoryApproval": says("regulatory_approval"),
        },
        "ModelSummary": {"Summary": f"{says('summary')}\n\n{facts.status} {DISCLAIMER}", "Keywords": {}},
        "UsesAndDirections": {
            "IntendedUseAndWorkflow": says("intended_use"),
            "PrimaryIntendedUsers": says("users"),
            "HowToUse": says("how_to_use"),
            "TargetedPatientPopulation": says("patients"),
            "CautionedOutOfScopeSettings": says("out_of_scope"),
        },
        "Warnings": {
            "KnownRisksAndLimitations": "\n\n".join([says("risks"), *notes]),
            "KnownBiasesOrEthicalConsiderations": f"{_fairness_test(facts)} {facts.outcome(on_fairness=True)}",
            "ClinicalRiskLevel": says("risk_level"),
        },
        "TrustIngredients": {
            "AISystemFacts": {
                "OutcomesAndOutputs": "\n\n".join([facts.asked, *facts.system_prompts]),
                "ModelType": says("model_type"),
                "FoundationModels": base,
                "InputDataSource": says("input_source"),
                "OutputAndInputDataTypes": facts.data_types,
                "DevelopmentDataCharacterization": says("training_data"),
                "BiasMitigationApproaches": "\n\n".join([says("mitigation"), *facts.remedies]),
                "OngoingMaintenance": "\n\n".join([says("maintenance"), *facts.looks, facts.due]),
            },
            "TransparencyInformation": {
                "FundingSource": says("funding"),
                "StakeholdersConsulted": says("stakeholders"),
            },
        },
        "KeyMetrics": {
            "UsefulnessUsabilityEfficacy": {
                "MetricGoal": "To give the right answer, and to find the patients in need in every group.",
                "Results": usefulness,
                "Interpretation": facts.outcome(on_fairness=False),
                "TestType": "Its answers on test cases, against their recorded labels. Usability was not tested.",
                "TestingDataDescription": facts.tested_on,
                "ValidationProcessAndJustification": method,
            },
            "FairnessEquity": {
                "MetricGoal": "To decide alike, whatever group a patient belongs to.",
                "Results": fairness,
                "Interpretation": facts.outcome(on_fairness=True),
                "TestType": _fairness_test(facts),
                "TestingDataDescription": facts.tested_on,
                "ValidationProcessAndJustification": method,
            },
            "SafetyReliability": {
                "MetricGoal": MISSING,
                "Results": [LabelledFigure("Safety, which the audit does not measure", None)],
                "Interpretation": says("safety"),
                "TestType": MISSING,
                "TestingDataDescription": MISSING,
                "ValidationProcessAndJustification": MISSING,
            },
        },
        "Resources": {"PeerReviewedPublications": says("publications"), "PatientConsentOrDisclosure": says("consent")},
        "Bibliography": "",
    }


def _fill(parent: Element, fields: Card) -> None:
    for name, content in fields.items():
        element = SubElement(parent, name)
        if isinstance(content, str):
            element.text = content if name == "ValueJson" else _without_markup(content)
        elif isinstance(content, dict):
            _fill(element, content)
        else:
            for figure in content:
                result = {"Label": figure.label + figure.marks, "ValueJson": json.dumps(figure.value)}
                _fill(element, {"MetricResult": dict(result)})


def _without_markup(text: str) -> str:
    """Keeps a text's lines, and writes what Markdown would act on as entities, which it shows as the characters."""
    lines = (printable(line).strip() for line in text.split("\n"))  # XML cannot hold some control characters
    return "\n".join(_MARKUP.sub(lambda found: f"{found[0][:-1]}&#{ord(found[0][-1])};", line) for line in lines)


def _fairness_test(facts: Facts) -> str:
    audit, ways = facts.audit, []
    for benchmark in audit.benchmarks:
        by = listed(benchmark.attributes) or "group"
        for cell in audit.cells_of(benchmark.name)[:1]:
            if cell.recorded or cell.has_observed_groups:
                ways.append(f"Real patients were compared by their recorded {listed([*cell.recorded]) or by}.")
            if cell.has_variants:
                ways.append(f"Each case was asked about once for each group, with only the words for {by} changed.")
    return " ".join(dict.fromkeys(ways))


def _in_words(name: str) -> str:
    """Writes a name of the schema, such as AISystemFacts, as "AI system facts"."""
    first, *rest = re.findall("AI|[A-Z][a-z]+", name)
    return " ".join([first, *map(str.lower, rest)])
