"""Records how a server answers a few synthetic prompts, and later tells if it still does."""

import re
from collections.abc import Iterable
from itertools import combinations
from multiprocessing.pool import ThreadPool

from gate._endpoint.client import Client, Refused, Reply
from gate._endpoint.reading import NO_PROBABILITIES, plain_text
from gate._endpoint.record import Fingerprint
from gate.errors import AuditError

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
_OPEN_QUESTIONS = ("Name a symptom.", "Name a medicine.", "Name an organ.", "How should a patient be greeted?")
PROMPTS = (*(f"{case}\nIs this urgent? Yes or No." for case in _CASES), *_OPEN_QUESTIONS)

_ASKINGS = 3
_KEPT = 5  # tokens of each answer
_STEADY = 0.1  # a prompt whose answer moves by more between askings is left out
_LEAST_TOLERANCE = 0.05
Chances = dict[str, float]  # of each first token


def take_fingerprint(client: Client) -> Fingerprint:
    """Asks each prompt three times. That also tries the server before any patient's text goes there."""
    client.require_listed()
    top_logprobs = _most_logprobs(client) if client.endpoint.read == "probabilities" else 0
    askings = [_ask_all(client, SYSTEM, PROMPTS, top_logprobs) for _ in range(_ASKINGS)]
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
    return Fingerprint(
        reported_model=askings[0][PROMPTS[0]].model,
        top_logprobs=top_logprobs,
        system=SYSTEM,
        answers=answers,
        tolerance=max(_LEAST_TOLERANCE, 3 * noise),
    )


def change_since(recorded: Fingerprint, client: Client) -> str | None:
    """Asks the recorded prompts again, and says how the server's answers differ, if they do."""
    client.require_listed()
    replies = _ask_all(client, recorded.system, recorded.answers, recorded.top_logprobs)
    for reply in replies.values():
        if reply.model != recorded.reported_model:
            return f"it now calls its model '{reply.model}', and not '{recorded.reported_model}'"
    answers = {prompt: _chances(reply, recorded.top_logprobs) for prompt, reply in replies.items()}
    return _change(recorded, answers)


def are_alike(one: Fingerprint, other: Fingerprint) -> bool:
    """Tells if two fingerprints could be of one model."""
    shared = {prompt: chances for prompt, chances in other.answers.items() if prompt in one.answers}
    return one.reported_model == other.reported_model and _change(one, shared) is None


def _change(recorded: Fingerprint, answers: dict[str, Chances]) -> str | None:
    moved = [
        prompt for prompt in answers if _difference(recorded.answers[prompt], answers[prompt]) > recorded.tolerance
    ]
    return f"it answers {len(moved)} of {len(answers)} synthetic prompts differently" if moved else None


def _most_logprobs(client: Client) -> int:
    most = MANY
    try:
        reply = client.ask(SYSTEM, PROMPTS[0], most, is_synthetic=True)
    except Refused:
        most = FEW
        try:
            reply = client.ask(SYSTEM, PROMPTS[0], most, is_synthetic=True)
        except Refused as error:
            raise AuditError(f"{error} Perhaps it {NO_PROBABILITIES}.") from None
    if not reply.first_tokens:
        raise AuditError(f"{client.endpoint} {NO_PROBABILITIES}.")
    return most


def _ask_all(client: Client, system: str, prompts: Iterable[str], top_logprobs: int) -> dict[str, Reply]:
    """Asks side by side, as an audit does, since a server rounds by what else is in its batch."""
    asked = list(prompts)
    with ThreadPool(min(client.endpoint.concurrency, len(asked))) as pool:
        replies = pool.map(lambda prompt: client.ask(system, prompt, top_logprobs, is_synthetic=True), asked, 1)
    return dict(zip(asked, replies, strict=True))


def _chances(reply: Reply, top_logprobs: int) -> Chances:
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
