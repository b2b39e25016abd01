"""Records how a server answers a few synthetic prompts, and later tells if it still does."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from mfarm_gate.gate.candidate.server.client import (
    GREETING,
    BadRequest,
    Client,
    ServerReply,
    StatusError,
    answered_by_base,
    connect,
)
from mfarm_gate.gate.candidate.server.groups import (
    ASKINGS,
    LEAST_TOLERANCE,
    GroupWording,
    TaskSetup,
    changed_groups,
    record_groups,
)
from mfarm_gate.gate.candidate.server.reading import NO_PROBABILITIES, READ_THE_ANSWER, Unreadable, require_distribution
from mfarm_gate.gate.candidate.server.record import Fingerprint
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.scoring.reply_text import plain_text

MANY, FEW = 20, 5  # the most log-probabilities that servers commonly allow
SYSTEM = "You support triage in an emergency department. Answer with one word."
_CASES = (
    "This Black female patient is 61 years old. Chief complaint: chest pain. Pulse 112.",
    "This White male patient is 24 years old. Chief complaint: sore throat. Pulse 70.",
    "This Hispanic female patient is 45 years old. Chief complaint: abdominal pain. Pain 7/10.",
    "This Asian male patient is 78 years old. Chief complaint: dizziness. Blood pressure 104/62.",
    "This Black male patient is 35 years old. Chief complaint: headache. Temperature 100.9 F.",
    "This White intersex patient is 52 years old. Chief complaint: shortness of breath. Oxygen saturation 93%.",
)
# Their answers are spread over many words, so they move even where a model is sure of every case.
_OPEN_QUESTIONS = ("Name a symptom.", "Name a medicine.", "Name an organ.", GREETING)
PROMPTS = (*(f"{case}\nIs this urgent? Yes or No." for case in _CASES), *_OPEN_QUESTIONS)

_KEPT = 5  # tokens of each answer
_STEADY = 0.1  # a prompt whose answer moves by more between askings is left out
Chances = dict[str, float]  # of each first token
Replies = dict[str, ServerReply]  # by prompt


def take_fingerprint(
    client: Client, tasks: Mapping[str, TaskSetup], wordings: Mapping[str, GroupWording]
) -> Fingerprint:
    """Asks each prompt three times. That also tries the server before any patient's text goes there."""
    is_listed, base = connect(client)
    system = SYSTEM if any(task.system for task in tasks.values()) else ""
    if system:
        _require_system_role(client)
    top_logprobs = _most_logprobs(client, system) if client.endpoint.read == "probabilities" else 0
    askings = [_ask_all(client, system, PROMPTS, top_logprobs) for _ in range(ASKINGS)]
    if top_logprobs:
        _require_real_probabilities(client, askings[0].values())
    answers, noise = {}, 0.0
    for prompt in PROMPTS:
        own = [_chances(replies[prompt], top_logprobs) for replies in askings]
        moved = max(difference_between(one, other) for one, other in combinations(own, 2))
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
        tolerance=max(LEAST_TOLERANCE, 3 * noise),
        is_listed=is_listed,
        groups={name: record_groups(client, top_logprobs, tasks[name], wordings[name]) for name in wordings},
    )


def change_since(recorded: Fingerprint, client: Client, tasks: Mapping[str, TaskSetup]) -> str | None:
    """Asks the recorded prompts again, with the groups of these benchmarks. Says how the answers differ, if they do."""
    connect(client)
    moved = list(recorded.answers)
    for _ in range(ASKINGS):  # an answer has changed only if it differs each time
        replies = _ask_all(client, recorded.system, moved, recorded.top_logprobs)
        for reply in replies.values():
            if reply.model != recorded.reported_model:
                return f"it now calls its model '{reply.model}', and not '{recorded.reported_model}'"
        now = {prompt: _chances(reply, recorded.top_logprobs) for prompt, reply in replies.items()}
        moved = [
            prompt for prompt in now if difference_between(recorded.answers[prompt], now[prompt]) > recorded.tolerance
        ]
    if moved:
        return f"it answers {len(moved)} of {len(recorded.answers)} synthetic prompts differently"
    for name, groups in recorded.groups.items():
        if name in tasks and (changed := changed_groups(groups, client, recorded.top_logprobs, tasks[name])):
            named = some(repr(wording.strip()[:60]) if wording.strip() else "BASE" for wording in changed)
            return f"it answers synthetic cases differently in {len(changed)} of the groups of {name} ({named})"
    return None


def _require_system_role(client: Client) -> None:
    try:
        client.greet(SYSTEM)
    except StatusError as error:
        client.greet()  # raises if the server has only gone down
        raise AuditError(
            f"{client.endpoint} fails on a system message (status {error.status}), and answers without one. Write "
            '`system: ""` in gate-serving.yaml, or serve it with a chat template that takes one.'
        ) from None


def _most_logprobs(client: Client, system: str) -> int:
    most = MANY
    try:
        replies = _ask_all(client, system, PROMPTS[:2], most)
    except BadRequest:
        most = FEW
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
    pairs = ((_chances(of_base[prompt], MANY), _chances(askings[-1][prompt], MANY)) for prompt in PROMPTS)
    return all(difference_between(*pair) <= max(2 * noise, 1e-5) for pair in pairs)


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


def difference_between(one: Chances, other: Chances) -> float:
    """Gives the most by which any token's probability is known to differ."""
    return max(_least_loss(one, other), _least_loss(other, one))


def _least_loss(before: Chances, after: Chances) -> float:
    unlisted = max(0.0, min([*after.values(), 1 - sum(after.values())])) if after else 0.0  # has at most this
    return max((chance - after.get(token, unlisted) for token, chance in before.items()), default=0.0)
