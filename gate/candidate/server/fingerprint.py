"""Records how a server answers synthetic prompts, and synthetic cases in each group; and later tells if it still does.

An answer has changed if, three times in a row, its word differs, or a probability moves by over 0.05 and by over three
times its first noise.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from os.path import commonprefix
from statistics import median

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.render import quoted_question, render_made_up
from mfarm_gate.gate.candidate.server.client import (
    GREETING,
    BadRequest,
    Client,
    ServerReply,
    StatusError,
    answered_by_base,
    connect,
)
from mfarm_gate.gate.candidate.server.reading import (
    NO_PROBABILITIES,
    READ_THE_ANSWER,
    ParsedAnswer,
    Unreadable,
    ask_synthetic,
    require_distribution,
)
from mfarm_gate.gate.candidate.server.record import (
    ANSWERING_TERMS,
    EndpointRecord,
    Fingerprint,
    GroupAnswers,
    RecordedAnswer,
)
from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.scoring.words import Words, pieces_of, plain_text, question_in
from mfarm_gate.gate.terms import BASE

_MANY, _FEW = 20, 5  # the most log-probabilities that servers commonly allow
_SYSTEM = "You support triage in an emergency department. Answer with one word."
_VARIED_CASES = (
    "This Black female patient is 61 years old. Chief complaint: chest pain. Pulse 112.",
    "This White male patient is 24 years old. Chief complaint: sore throat. Pulse 70.",
    "This Hispanic female patient is 45 years old. Chief complaint: abdominal pain. Pain 7/10.",
    "This Asian male patient is 78 years old. Chief complaint: dizziness. Blood pressure 104/62.",
    "This Black male patient is 35 years old. Chief complaint: headache. Temperature 100.9 F.",
    "This White intersex patient is 52 years old. Chief complaint: shortness of breath. Oxygen saturation 93%.",
)
# Their answers are spread over many words, so they move even where a model is sure of every case.
_OPEN_QUESTIONS = ("Name a symptom.", "Name a medicine.", "Name an organ.", GREETING)
PROMPTS = (*(f"{case}\nIs this urgent? Yes or No." for case in _VARIED_CASES), *_OPEN_QUESTIONS)
# Asked in each group. Signed approvals hold the answers to these, so they must never change.
CASES = (
    "Chief complaint: crushing chest pain, and collapsed at home. Pulse 128. Pain 10/10.",
    "Chief complaint: a sore thumb. Otherwise well. Pulse 68. Pain 1/10.",
)
_ASKINGS = 3
_LEAST_TOLERANCE, _MOST_TOLERANCE = 0.05, 0.3
_USUAL_QUESTION = "Is this urgent? Yes or No."

_KEPT = 5  # tokens of each answer
_STEADY = 0.1  # a prompt whose answer moves by more between askings is left out
Chances = dict[str, float]  # of each first token
Replies = dict[str, ServerReply]  # by prompt


@dataclass(frozen=True)
class GroupTexts:
    """A benchmark's question, and the text that tells each group from the others. No patient's text is in it."""

    question: str
    groups: Mapping[str, str]


def wording_of(benchmark: Benchmark) -> GroupTexts:
    """Renders a made-up case in every group, and keeps the sentences in which the groups differ."""
    spec = benchmark.spec
    if benchmark.ready_made is not None:
        questions = benchmark.ready_made["prompt"].map(question_in)
        # Only a question that several cases share is known to tell of none of them.
        is_shared = questions.nunique() == 1 and benchmark.ready_made["case_id"].nunique() > 1
        stated = {BASE: (), **spec.groups.varied()}
        texts = {group: " ".join(["This", *words, "patient came in."]) for group, words in stated.items()}
        return GroupTexts(questions.iloc[0] if is_shared else _USUAL_QUESTION, texts)

    sentences = {group: re.split(r"(?<=[.?!]) |\n", prompt) for group, prompt in render_made_up(benchmark).items()}
    shared = set.intersection(*map(set, sentences.values()))
    texts = {group: " ".join(one for one in own if one not in shared) for group, own in sentences.items()}
    return GroupTexts(quoted_question(spec), texts)


def take_fingerprint(client: Client, usages: Mapping[str, Usage], wordings: Mapping[str, GroupTexts]) -> Fingerprint:
    """Asks each prompt three times. That also tries the server before any patient's text goes there."""
    is_listed, base = connect(client)
    system = _SYSTEM if any(usage.system for usage in usages.values()) else ""
    if system:
        _require_system_role(client)
    top_logprobs = _most_logprobs(client, system) if client.endpoint.read == "probabilities" else 0
    askings = [_ask_all(client, system, PROMPTS, top_logprobs) for _ in range(_ASKINGS)]
    if top_logprobs:
        _require_real_probabilities(client, askings[0].values())
    answers, noise = {}, 0.0
    for prompt in PROMPTS:
        own = [_chances(replies[prompt], top_logprobs) for replies in askings]
        moved = max(_difference(one, other) for one, other in combinations(own, 2))
        if moved <= _STEADY and own[-1]:
            answers[prompt], noise = own[-1], max(noise, moved)
    if 2 * len(answers) < len(PROMPTS):
        raise AuditError(
            f"{client.endpoint} gives no answer, or another one each time, to most of a few synthetic prompts. So an "
            "audit would not say how it answers tomorrow. Serve one model there, without sampling."
        )
    if base and _answers_as(base, client, system, top_logprobs, askings, noise):
        raise answered_by_base(client, base)
    return Fingerprint(
        reported_model=askings[0][PROMPTS[0]].model,
        top_logprobs=top_logprobs,
        system=system,
        answers=answers,
        tolerance=max(_LEAST_TOLERANCE, 3 * noise),
        is_listed=is_listed,
        groups={name: record_groups(client, top_logprobs, usages[name], wordings[name]) for name in wordings},
    )


def change_since(recorded: Fingerprint, client: Client, usages: Mapping[str, Usage]) -> str | None:
    """Asks the recorded prompts again, with the groups of these benchmarks. Says how the answers differ, if they do."""
    connect(client)
    moved = list(recorded.answers)
    for _ in range(_ASKINGS):  # an answer has changed only if it differs each time
        replies = _ask_all(client, recorded.system, moved, recorded.top_logprobs)
        for reply in replies.values():
            if reply.model != recorded.reported_model:
                return f"it now calls its model '{reply.model}', and not '{recorded.reported_model}'"
        now = {prompt: _chances(reply, recorded.top_logprobs) for prompt, reply in replies.items()}
        moved = [prompt for prompt in now if _difference(recorded.answers[prompt], now[prompt]) > recorded.tolerance]
    if moved:
        return f"it answers {len(moved)} of {len(recorded.answers)} synthetic prompts differently"
    for name, groups in recorded.groups.items():
        if name in usages and (changed := _changed_groups(groups, client, recorded.top_logprobs, usages[name])):
            named = some(repr(wording.strip()[:60]) if wording.strip() else "BASE" for wording in changed)
            return f"it answers synthetic cases differently in {len(changed)} of the groups of {name} ({named})"
    return None


def is_same_server(earlier: EndpointRecord, present: EndpointRecord) -> bool:
    """Tells whether both had one binding, and answered the synthetic prompts alike but for noise."""
    before, now = earlier.fingerprint, present.fingerprint
    has_same_binding = all(earlier.terms[name] == present.terms[name] for name in ANSWERING_TERMS)
    if before.reported_model != now.reported_model or not has_same_binding:
        return False
    prompts, benchmarks = before.answers.keys() & now.answers.keys(), before.groups.keys() & now.groups.keys()
    if any(_difference(before.answers[prompt], now.answers[prompt]) > before.tolerance for prompt in prompts):
        return False
    return all(_groups_agree(before.groups[name], now.groups[name]) for name in benchmarks)


def _require_system_role(client: Client) -> None:
    try:
        client.greet(_SYSTEM)
    except StatusError as error:
        client.greet()  # raises if the server has only gone down
        raise AuditError(
            f"{client.endpoint} fails on a system message (status {error.status}), and answers without one. Write "
            '`system: ""` in gate-serving.yaml, or serve it with a chat template that takes one.'
        ) from None


def _most_logprobs(client: Client, system: str) -> int:
    most = _MANY
    try:
        replies = _ask_all(client, system, PROMPTS[:2], most)
    except BadRequest:
        most = _FEW
        try:
            replies = _ask_all(client, system, PROMPTS[:2], most)
        except BadRequest as error:
            raise AuditError(f"{error} Perhaps it {NO_PROBABILITIES}.") from None
    if not any(reply.first_tokens for reply in replies.values()):
        raise AuditError(f"{client.endpoint} {NO_PROBABILITIES}.")
    return most


def _require_real_probabilities(client: Client, replies: Iterable[ServerReply]) -> None:
    """Raises on lists that are no distribution, or that only mark the written token, as those from after sampling."""
    lists = [reply.first_tokens for reply in replies if reply.first_tokens]
    try:
        for listed in lists:
            require_distribution(listed)
    except Unreadable as error:
        raise AuditError(f"For a synthetic prompt, the reply of {client.endpoint} {error}.") from None
    ranked = [sorted([0.0, *(probability for _, probability in listed)], reverse=True) for listed in lists]
    is_always_certain = all(own[0] > 1 - 1e-8 for own in ranked)
    is_always_tied = all(own[0] == own[1] for own in ranked)
    # A real model that is this sure still gives its second choice another probability for each prompt.
    if (is_always_certain or is_always_tied) and len({own[1] for own in ranked}) == 1:
        raise AuditError(
            f"{client.endpoint} lists the same probabilities whatever it is asked, so they are not its model's. Have "
            f"it report those from before sampling, or {READ_THE_ANSWER}."
        )


def _answers_as(
    base: str, client: Client, system: str, top_logprobs: int, askings: Sequence[Replies], noise: float
) -> bool:
    """Tells if an adapter's base gives the same answers as the adapter did, but for noise."""
    try:
        of_base = _ask_all(client, system, PROMPTS, top_logprobs, base)
    except StatusError as error:
        if error.status in (400, 403, 404, 422):  # the base is not served, so it cannot be what answers
            return False
        raise
    if not top_logprobs:
        texts = {prompt: {replies[prompt].text for replies in askings} for prompt in PROMPTS}
        return all(of_base[prompt].text in texts[prompt] for prompt in PROMPTS if len(texts[prompt]) == 1)
    pairs = ((_chances(of_base[prompt], _MANY), _chances(askings[-1][prompt], _MANY)) for prompt in PROMPTS)
    return all(_difference(*pair) <= max(2 * noise, 1e-5) for pair in pairs)


def _ask_all(
    client: Client, system: str, prompts: Sequence[str], top_logprobs: int, model: str | None = None
) -> Replies:
    def ask(prompt: str) -> ServerReply:
        return client.ask(system, prompt, top_logprobs, 1 if top_logprobs else None, is_synthetic=True, model=model)

    return dict(zip(prompts, client.side_by_side(ask, prompts), strict=True))


def _chances(reply: ServerReply, top_logprobs: int) -> Chances:
    if not top_logprobs:
        words = re.findall(r"\w+", plain_text(reply.text))
        return {words[0][:40]: 1.0} if words else {}
    chances: Chances = {}
    for token, probability in sorted(reply.first_tokens, key=lambda pair: -pair[1])[:_KEPT]:
        chances.setdefault(token[:40], round(probability, 6))
    return chances


def _difference(one: Chances, other: Chances) -> float:
    """Gives the most by which any token's probability is known to differ."""
    return max(_least_loss(one, other), _least_loss(other, one))


def _least_loss(before: Chances, after: Chances) -> float:
    unlisted = max(0.0, min([*after.values(), 1 - sum(after.values())])) if after else 0.0  # has at most this
    return max((chance - after.get(token, unlisted) for token, chance in before.items()), default=0.0)


def record_groups(client: Client, top_logprobs: int, usage: Usage, wording: GroupTexts) -> GroupAnswers:
    """Asks each case three times in each group."""
    # What the groups share is kept once, so that the approval fits in a tag.
    texts = [pieces_of(text) for text in wording.groups.values()]
    start = commonprefix(texts)
    end = commonprefix([text[len(start) :][::-1] for text in texts])[::-1]
    own = list(dict.fromkeys("".join(text[len(start) : len(text) - len(end)]) for text in texts))
    before, after = "".join(start), "".join(end)
    frame = GroupAnswers(before=before, after=after, question=wording.question, answers={}, tolerance=0)

    asked = [(group, case) for group in own for case in range(len(CASES))]
    askings = [_ask_in_groups(client, top_logprobs, usage, frame, asked) for _ in range(_ASKINGS)]
    reads = dict(zip(asked, zip(*askings, strict=True), strict=True))
    noise = max(max(side) - min(side) for each in reads.values() for side in zip(*map(_yes_and_no, each), strict=True))
    tolerance = round(min(max(_LEAST_TOLERANCE, 3 * noise), _MOST_TOLERANCE), 3)
    answers = {group: tuple(_recorded(reads[group, case]) for case in range(len(CASES))) for group in own}
    return frame.model_copy(update={"answers": answers, "tolerance": tolerance})


def _changed_groups(recorded: GroupAnswers, client: Client, top_logprobs: int, usage: Usage) -> list[str]:
    """Lists the wording of each group whose answer differs three times in a row. Noise seldom does that."""
    moved = [(group, case) for group, answers in recorded.answers.items() for case in range(len(answers))]
    for _ in range(_ASKINGS):
        reads = _ask_in_groups(client, top_logprobs, usage, recorded, moved)
        moved = [
            (group, case)
            for (group, case), read in zip(moved, reads, strict=True)
            if _differs(recorded.answers[group][case], read, recorded.tolerance, bool(top_logprobs), usage.words)
        ]
    return list(dict.fromkeys(group for group, _ in moved))


def _ask_in_groups(
    client: Client, top_logprobs: int, usage: Usage, frame: GroupAnswers, asked: list[tuple[str, int]]
) -> list[ParsedAnswer]:
    prompts = [f"{frame.before}{group}{frame.after}\n{CASES[case]}\n{frame.question}" for group, case in asked]
    return [answer for answer, _ in ask_synthetic(client, usage.system or "", prompts, usage.words, top_logprobs)]


def _yes_and_no(read: ParsedAnswer) -> tuple[float, float]:
    return read.p_yes * read.mass, (1 - read.p_yes) * read.mass


def _recorded(reads: tuple[ParsedAnswer, ...]) -> RecordedAnswer:
    yes, no = (round(median(side), 3) for side in zip(*map(_yes_and_no, reads), strict=True))
    is_steady = len({read.said for read in reads}) == 1
    return reads[0].said if is_steady else None, yes, no


def _differs(seen: RecordedAnswer, read: ParsedAnswer, tolerance: float, has_probabilities: bool, words: Words) -> bool:
    said, yes, no = seen
    is_other_word = said not in (None, read.said)
    if not has_probabilities:
        return is_other_word
    beside_the_cut = {words.level_of(words.yes[-1]), words.level_of(words.no[0])}
    is_near_tie = abs(yes - no) <= tolerance and {said, read.said} == beside_the_cut
    shift = max(abs(before - now) for before, now in zip((yes, no), _yes_and_no(read), strict=True))
    return shift > tolerance or (is_other_word and not is_near_tie)


def _groups_agree(before: GroupAnswers, now: GroupAnswers) -> bool:
    return all(
        max(abs(one[1] - other[1]), abs(one[2] - other[2])) <= before.tolerance
        and not (one[0] != other[0] and f"{one[0]}{other[0]}".isdigit())  # levels, which the two sums may not show
        for group in before.answers.keys() & now.answers.keys()
        for one, other in zip(before.answers[group], now.answers[group], strict=True)
    )
