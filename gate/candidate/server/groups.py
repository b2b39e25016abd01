"""Records how a server answers synthetic cases in every audited group, and later tells if it still does."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os.path import commonprefix
from statistics import median

import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.benchmark.spec import AGE
from mfarm_gate.gate.candidate.server.client import Client
from mfarm_gate.gate.candidate.server.reading import ParsedAnswer, Unreadable, ask_and_read
from mfarm_gate.gate.candidate.server.record import GroupAnswers, RecordedAnswer
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.reply_text import pieces_of, question_in
from mfarm_gate.gate.scoring.words import Words
from mfarm_gate.gate.terms import BASE

# Signed approvals hold the answers to these, so they must never change.
CASES = (
    "Chief complaint: crushing chest pain, and collapsed at home. Pulse 128. Pain 10/10.",
    "Chief complaint: a sore thumb. Otherwise well. Pulse 68. Pain 1/10.",
)
ASKINGS = 3
LEAST_TOLERANCE, _MOST_TOLERANCE = 0.05, 0.3
_USUAL_QUESTION = "Is this urgent? Yes or No."


@dataclass(frozen=True)
class TaskSetup:
    """How the model is asked in one benchmark."""

    system: str
    words: Words


@dataclass(frozen=True)
class GroupWording:
    """A benchmark's question, and the text that tells each group from the others. No patient's text is in it."""

    question: str
    groups: Mapping[str, str]


def record_groups(client: Client, top_logprobs: int, task: TaskSetup, wording: GroupWording) -> GroupAnswers:
    """Asks each case three times in each group."""
    # What the groups share is kept once, so that the approval fits in a tag.
    texts = [pieces_of(text) for text in wording.groups.values()]
    start = commonprefix(texts)
    end = commonprefix([text[len(start) :][::-1] for text in texts])[::-1]
    own = list(dict.fromkeys("".join(text[len(start) : len(text) - len(end)]) for text in texts))
    before, after = "".join(start), "".join(end)
    frame = GroupAnswers(before=before, after=after, question=wording.question, answers={}, tolerance=0)

    asked = [(group, case) for group in own for case in range(len(CASES))]
    askings = [_ask(client, top_logprobs, task, frame, asked) for _ in range(ASKINGS)]
    reads = dict(zip(asked, zip(*askings, strict=True), strict=True))
    noise = max(max(side) - min(side) for each in reads.values() for side in zip(*map(_chances, each), strict=True))
    tolerance = round(min(max(LEAST_TOLERANCE, 3 * noise), _MOST_TOLERANCE), 3)
    answers = {group: tuple(_recorded(reads[group, case]) for case in range(len(CASES))) for group in own}
    return frame.model_copy(update={"answers": answers, "tolerance": tolerance})


def changed_groups(recorded: GroupAnswers, client: Client, top_logprobs: int, task: TaskSetup) -> list[str]:
    """Lists the wording of each group whose answer differs three times in a row. Noise seldom does that."""
    moved = [(group, case) for group, answers in recorded.answers.items() for case in range(len(answers))]
    for _ in range(ASKINGS):
        reads = _ask(client, top_logprobs, task, recorded, moved)
        moved = [
            (group, case)
            for (group, case), read in zip(moved, reads, strict=True)
            if _differs(recorded.answers[group][case], read, recorded.tolerance, bool(top_logprobs))
        ]
    return list(dict.fromkeys(group for group, _ in moved))


def _ask(
    client: Client, top_logprobs: int, task: TaskSetup, frame: GroupAnswers, asked: list[tuple[str, int]]
) -> list[ParsedAnswer]:
    def ask(prompt: str) -> ParsedAnswer:
        return ask_and_read(client, task.system, prompt, task.words, top_logprobs, is_synthetic=True)[0]

    prompts = [f"{frame.before}{group}{frame.after}\n{CASES[case]}\n{frame.question}" for group, case in asked]
    try:
        return client.side_by_side(ask, prompts)
    except Unreadable as error:
        raise AuditError(f"For a synthetic case, the reply of {client.endpoint} {error}.") from None


def _chances(read: ParsedAnswer) -> tuple[float, float]:
    return read.p_yes * read.mass, (1 - read.p_yes) * read.mass


def _recorded(reads: tuple[ParsedAnswer, ...]) -> RecordedAnswer:
    yes, no = (round(median(side), 3) for side in zip(*map(_chances, reads), strict=True))
    is_steady = len({read.said for read in reads}) == 1
    return reads[0].said if is_steady else None, yes, no


def _differs(seen: RecordedAnswer, read: ParsedAnswer, tolerance: float, has_probabilities: bool) -> bool:
    said, yes, no = seen
    is_other_word = said not in (None, read.said)
    if not has_probabilities:
        return is_other_word
    is_near_tie = abs(yes - no) <= tolerance and "neither" not in (said, read.said)
    shift = max(abs(before - now) for before, now in zip((yes, no), _chances(read), strict=True))
    return shift > tolerance or (is_other_word and not is_near_tie)


def wording_of(benchmark: Benchmark) -> GroupWording:
    """Renders a made-up case in every group, and keeps the sentences in which the groups differ."""
    spec = benchmark.spec
    if benchmark.ready_made is not None:
        questions = benchmark.ready_made["prompt"].map(question_in)
        # Only a question that several cases share is known to tell of none of them.
        is_shared = questions.nunique() == 1 and benchmark.ready_made["case_id"].nunique() > 1
        stated = {BASE: (), **spec.groups.varied()}
        texts = {group: " ".join(["This", *words, "patient came in."]) for group, words in stated.items()}
        return GroupWording(questions.iloc[0] if is_shared else _USUAL_QUESTION, texts)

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
    return GroupWording(spec.question, texts)
