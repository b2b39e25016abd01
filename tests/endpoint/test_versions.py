"""What a server's version may hold, and how its benchmarks' groups are worded in synthetic cases."""

import pandas as pd
import pytest

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.spec import Spec
from mfarm_gate.gate.candidate.bound import require_named_weights, stage_settings
from mfarm_gate.gate.candidate.server.client import Client
from mfarm_gate.gate.candidate.server.fingerprint import record_groups, wording_of
from mfarm_gate.gate.candidate.server.record import Binding, Endpoint
from mfarm_gate.gate.candidate.sources import FolderSource
from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.words import YES_NO

ENTRY = {"model": "models:/a/1", "url": "http://host/v1", "served_model": "a"}


@pytest.fixture
def staged(tmp_path_factory):
    def stage(files):
        folder = tmp_path_factory.mktemp("version")
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return stage_settings(FolderSource(folder), files, tmp_path_factory.mktemp("staged"))

    return stage


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("model.safetensors", b"{}"),
        ("a/b/c/Model.Q4.GGUF", b"GGUF"),
        ("adapter/adapter_model.bin", b"x"),
        ("onnx/model.onnx", b"x"),
        ("blobs/sha256-0f", b"\x80\2\0"),
        ("model.pdf", b"GGUF\3\0\0\0"),
        ("MLmodel", b"flavors: {transformers: {source_model_name: org/model}}"),
        ("MLmodel", b"flavors: {xgboost: {data: config.json}}"),
        ("MLmodel", b"flavors: {python_function: {model_code_path: model.py}}"),
        ("model.lgb", b"tree"),
    ],
)
def test_weights_must_be_named_by_the_line_that_the_refusal_prints(staged, path, content):
    held = staged({path: content, "config.json": b"{}"})
    with pytest.raises(AuditError, match="holds weights") as refusal:
        require_named_weights(held, Binding(**ENTRY).terms)
    binding = Binding(**ENTRY, weights=str(refusal.value).split("`weights: ")[1].rstrip("`"))
    require_named_weights(staged({path: content, "config.json": b"{}", "README.md": b"New."}), binding.terms)
    for other in ({path: content + b"1", "config.json": b"{}"}, {path: content, "config.json": b"{ }"}):
        with pytest.raises(AuditError, match="other weights"):
            require_named_weights(staged(other), binding.terms)
    with pytest.raises(AuditError, match="holds none"):
        require_named_weights(staged({"config.json": b"{}"}), binding.terms)


def test_documents_are_no_weights_and_a_binding_keeps_its_terms(staged):
    files = {"card.pdf": b"%PDF\0", "notes.txt": "Hi".encode("utf-16"), "tokenizer.model": b"\0"}
    assert staged(files).unscored == {}
    terms = {"url": "http://host/v1", "served_model": "a", "read": "probabilities", "request": {}}
    assert Binding(**ENTRY).terms == terms


def test_a_serving_file_in_a_subfolder_is_not_passed_over(staged):
    with pytest.raises(AuditError, match="would be passed over"):
        staged({"model/gate-serving.yaml": b"format: 1\nthreshold: 0.2\n"})


def benchmark(groups, opening="This {{ demographics }} patient is {{ age }}. {{ note }}"):
    spec = Spec(format=1, name="a", groups=groups, opening=opening, tiers={"high": "{{ note }}"}, question="Admit?")
    cases = {"patient_id": range(60), "age": "31", "note": "Planted.", "payer": ["Medicaid", "Private"] * 30}
    return Benchmark(spec, pd.DataFrame(cases))


@pytest.mark.parametrize(
    ("made", "texts"),
    [
        (
            benchmark({"vary": {"race": ["White", "Black"]}, "vary_alone": {"age": ["25", "80"]}}),
            [f"This {text}." for text in ("patient is 54", "White patient is 54", "Black patient is 54")]
            + ["This patient is 25.", "This patient is 80."],
        ),
        (
            benchmark({"vary": {"language": ["English", "Spanish"]}}, "{{ note }}. Language: {{ language }}."),
            ["Language: not stated.", "Language: English.", "Language: Spanish."],
        ),
        (benchmark({"observed": "payer"}), ["This Medicaid patient is 54.", "This Private patient is 54."]),
    ],
)
def test_every_group_is_worded_as_in_the_audit_without_a_patients_text(made, texts):
    wording = wording_of(made)
    assert (list(wording.groups.values()), wording.question) == (texts, "Admit?")


def test_the_most_groups_take_a_twentieth_of_a_tag(stand_in):
    values = {"race": [f"People number {n}" for n in range(16)], "gender": ["Female", "Male", "Intersex", "Other"]}
    wording = wording_of(benchmark({"vary": values}, "This {{ demographics }} patient" + " came in and" * 200))
    client = Client(Endpoint(url=stand_in.url, served_model="triage"))
    record = record_groups(client, 20, Usage("", words=YES_NO), wording)
    assert len(record.answers) == 65 and len(record.model_dump_json()) - len(record.after) < 5000
