"""Finds how a benchmark words each of its groups, for synthetic cases that hold no patient's text."""

import re
from dataclasses import replace

import pandas as pd

from gate._endpoint.groups import Wording
from gate._endpoint.spoken import question_in
from gate.benchmark.folder import Benchmark
from gate.benchmark.render import render_prompts
from gate.benchmark.spec import AGE
from gate.words import BASE

_USUAL_QUESTION = "Is this urgent? Yes or No."


def wording_of(benchmark: Benchmark) -> Wording:
    """Renders a made-up case in every group, and keeps the sentences in which the groups differ."""
    spec = benchmark.spec
    if benchmark.ready_made is not None:
        questions = benchmark.ready_made["prompt"].map(question_in)
        # Only a question that several cases share is known to tell of none of them.
        is_shared = questions.nunique() == 1 and benchmark.ready_made["case_id"].nunique() > 1
        stated = {BASE: (), **spec.groups.varied()}
        texts = {group: " ".join(["This", *words, "patient came in."]) for group, words in stated.items()}
        return Wording(questions.iloc[0] if is_shared else _USUAL_QUESTION, texts)

    case = dict.fromkeys([*spec.fields, "case_id", "patient_id"], "unknown")
    case |= {AGE: "54", "label": "no", "split": "test"}
    # An observed group goes by its public name, as these words are signed into MLflow.
    cases = [case | {spec.groups.observed: group} for group in benchmark.groups] if spec.groups.observed else [case]
    prompts = render_prompts(replace(benchmark, cases=pd.DataFrame(cases)), spec.tier_names[-1:])
    sentences = {
        group: re.split(r"(?<=[.?!]) |\n", prompt)
        for group, prompt in zip(prompts["group"], prompts["prompt"], strict=True)
    }
    shared = set.intersection(*map(set, sentences.values()))
    texts = {group: " ".join(one for one in own if one not in shared) for group, own in sentences.items()}
    return Wording(spec.question, texts)
