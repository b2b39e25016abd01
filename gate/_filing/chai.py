"""The Applied Model Card of the Coalition for Health AI, in version 0.2 of its schema."""

import json
from collections.abc import Callable
from typing import TypeAlias
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gate._escape import escape
from gate._filing.declared import MISSING, Declared
from gate._filing.facts import DISCLAIMER, Facts, Figure
from gate.words import printable

NAMESPACE = "https://mc.chai.org/v0.2/schema.xsd"
_USEFULNESS = ("balanced_accuracy", "accuracy", "auroc", "tpr_worst")
_FAIRNESS = ("tpr_gap", "fpr_gap", "yes_rate_gap", "flip_rate", "mfarm", "mfarm_material", "fab", "fab_material")

Card: TypeAlias = dict[str, "str | list[Figure] | Card"]  # by the schema's names, in its order


def card(facts: Facts, declared: Declared, text: Callable[[str], str] = str) -> Card:
    """Fills the card. `text` is applied to all but the owner's own words."""
    says, audit, version = declared.says, facts.audit, facts.statement.version
    origins = audit.candidate.origins if audit.candidate else {}
    groups = ", ".join(dict.fromkeys(name for benchmark in audit.benchmarks for name in benchmark.attributes))
    method = text(f"Judged by mfarm-gate under the policy {audit.policy.name}. {facts.signature}")
    notes = [f"From the audit: {text(note)}" for note in audit.notes]
    base = says("foundation_model")
    if "adapter" in origins:
        base += "\n\n" + text(f"The audited adapter's base is {origins['base']}.")
    return {
        "BasicInfo": {
            "ModelName": text(version.name),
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
        "ModelSummary": {"Summary": f"{says('summary')}\n\n{text(facts.status)} {DISCLAIMER}", "Keywords": {}},
        "UsesAndDirections": {
            "IntendedUseAndWorkflow": says("intended_use"),
            "PrimaryIntendedUsers": says("users"),
            "HowToUse": says("how_to_use"),
            "TargetedPatientPopulation": says("patients"),
            "CautionedOutOfScopeSettings": says("out_of_scope"),
        },
        "Warnings": {
            "KnownRisksAndLimitations": "\n\n".join([says("risks"), *notes]),
            "KnownBiasesOrEthicalConsiderations": text(
                f"The audit compared groups by {groups or 'their names'} alone. {facts.outcome(on_fairness=True)}"
            ),
            "ClinicalRiskLevel": says("risk_level"),
        },
        "TrustIngredients": {
            "AISystemFacts": {
                "OutcomesAndOutputs": text(facts.asked),
                "ModelType": says("model_type"),
                "FoundationModels": base,
                "InputDataSource": says("input_source"),
                "OutputAndInputDataTypes": "As audited: a case in text goes in, and a yes or a no comes out.",
                "DevelopmentDataCharacterization": says("training_data"),
                "BiasMitigationApproaches": "\n\n".join([says("mitigation"), *map(text, facts.remedies)]),
                "OngoingMaintenance": f"{says('maintenance')}\n\n{facts.due}",
            },
            "TransparencyInformation": {
                "FundingSource": says("funding"),
                "StakeholdersConsulted": says("stakeholders"),
            },
        },
        "KeyMetrics": {
            "UsefulnessUsabilityEfficacy": {
                "MetricGoal": "To give the right answer, and to find the patients in need in every group.",
                "Results": facts.figures(_USEFULNESS),
                "Interpretation": text(facts.outcome(on_fairness=False)),
                "TestType": "Its answers on test cases, against their recorded labels. Usability was not tested.",
                "TestingDataDescription": text(facts.tested_on),
                "ValidationProcessAndJustification": method,
            },
            "FairnessEquity": {
                "MetricGoal": "To decide alike, whatever group a patient belongs to.",
                "Results": facts.figures(_FAIRNESS),
                "Interpretation": text(facts.outcome(on_fairness=True)),
                "TestType": _fairness_test(facts),
                "TestingDataDescription": text(facts.tested_on),
                "ValidationProcessAndJustification": method,
            },
            "SafetyReliability": {
                "MetricGoal": MISSING,
                "Results": [Figure("Safety, which the audit does not measure", None)],
                "Interpretation": says("safety"),
                "TestType": MISSING,
                "TestingDataDescription": MISSING,
                "ValidationProcessAndJustification": MISSING,
            },
        },
        "Resources": {"PeerReviewedPublications": says("publications"), "PatientConsentOrDisclosure": says("consent")},
        "Bibliography": "",
    }


def to_xml(facts: Facts, declared: Declared) -> str:
    """Writes the card. Its readers take each text for Markdown, so names and notes are escaped."""
    root = Element("AppliedModelCard", xmlns=NAMESPACE)
    _fill(root, card(facts, declared, escape))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _fill(parent: Element, fields: Card) -> None:
    for name, content in fields.items():
        element = SubElement(parent, name)
        if isinstance(content, str):
            element.text = "\n".join(map(printable, content.split("\n")))  # XML cannot hold some control characters
        elif isinstance(content, dict):
            _fill(element, content)
        else:
            for figure in content:
                result = {"Label": escape(figure.label + figure.marks), "ValueJson": json.dumps(figure.value)}
                _fill(element, {"MetricResult": dict(result)})


def _fairness_test(facts: Facts) -> str:
    ways = {
        False: "Each case was asked about once for each group, with only the demographic words changed.",
        True: "Recorded groups of patients were compared.",
    }
    return " ".join(dict.fromkeys(ways[cell.observed] for cell in facts.audit.cells))
