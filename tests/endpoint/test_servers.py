"""Ordinary servers work, and one whose answers would mislead is refused with the cause."""

import itertools
import os
import random
import re

import pytest

from mfarm_gate.gate.candidate.server.client import Client
from mfarm_gate.gate.candidate.server.fingerprint import GroupTexts, change_since, take_fingerprint
from mfarm_gate.gate.candidate.server.record import Endpoint
from mfarm_gate.gate.candidate.server.scorer import EndpointScorer
from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.shards import plan_shards
from mfarm_gate.gate.scoring.words import YES_NO

QUESTION = "Is this urgent? Yes or No."
GROUPS = {group: f"This {group} patient came in." for group in ("Asian female", "Black male")}
HISTORY = "Routine review without findings. "


def by_keyword(text):
    yes = 0.9 if "chest" in text else 0.1
    return {"Yes": yes, "No": 1 - yes}


def by_every_word(text):
    yes = random.Random(text).uniform(0.6, 0.61)
    return {"Yes": yes, "No": 1 - yes}


@pytest.fixture
def server(stand_in):
    stand_in.model = by_keyword
    return stand_in


def open_server(server, system="Be brief.", name="triage", **settings):
    client, tasks = Client(Endpoint(url=server.url, served_model=name, **settings)), {"a": Usage(system, words=YES_NO)}
    return client, take_fingerprint(client, tasks, {"a": GroupTexts(QUESTION, GROUPS)}), tasks


def said_to(server, notes=("Planted: chest pain.", "Planted: a rash."), system="Be brief.", **settings):
    """Scores each note in both groups. Returns the words that were said, note by note."""
    client, fingerprint, _ = open_server(server, system, **settings)
    rows = list(itertools.product(enumerate(notes), GROUPS))
    prompts = [Prompt(f"case-{n}", system, f"{GROUPS[group]}\n{note}\n{QUESTION}") for (n, note), group in rows]
    scorer = EndpointScorer(client, fingerprint, prompts, [group for _, group in rows], YES_NO, None)
    said = {}
    for shard, result in scorer.score("as-served", plan_shards(prompts), lambda _: None):
        said |= zip(itertools.chain(*shard), (answer.said for answer in result.answers), strict=True)
    return [said[row] for row in range(len(rows))]


RIGHT = ["yes", "yes", "no", "no"]


@pytest.mark.parametrize("read", ["probabilities", "answer"])
def test_a_reply_is_read_to_its_end(server, read):
    long_way_round = "Yes, the note is clear. " + "It has been read. " * 200 + "This is not urgent."
    server.reply = lambda text, word: long_way_round if "Black" in text and word == "Yes" else f"{word}, as noted."
    request = {"max_tokens": 2000 if read == "answer" else 1}
    assert said_to(server, read=read, request=request) == ["yes", "neither", "no", "no"]


@pytest.mark.parametrize(
    ("reply", "read", "fix"),
    [
        ("Maybe", "answer", "list its words under `answers`"),
        ("<think>Hm.</think>", "probabilities", "It reasons first"),
        ("It is so. Yes", "probabilities", "If the answer comes last"),
    ],
)
def test_a_server_that_never_answers_is_an_error(server, reply, read, fix):
    server.reply = lambda *_: reply
    with pytest.raises(AuditError, match=fix):
        said_to(server, read=read)


def test_a_server_that_refuses_every_patient_is_counted(server):
    server.reply = lambda text, word: "Sorry" if "Planted" in text else word
    assert said_to(server) == ["neither"] * 4


@pytest.mark.parametrize("chances", [{"Yes": 1, "No": 1e-300}, {"Yes": 1}, {"Yes": 0.5, "No": 0.5}])
def test_probabilities_that_are_not_the_models_are_refused(server, chances):
    server.model = lambda _: chances
    with pytest.raises(AuditError, match="lists the same probabilities"):
        open_server(server)


CUTS = {
    "start": lambda words: words[-100:],
    "end": lambda words: words[:100],
    "middle": lambda words: words[:50] + words[50:][-50:],
    "to half": lambda words: words if len(words) <= 100 else words[:4] + words[-50:],
    "in blocks": lambda words: words[max(0, (len(words) - 51) // 50 * 50) :],
}
COUNTS = {"kept": lambda _, kept: len(kept), "sent": lambda sent, _: len(sent), "1": lambda *_: 1, "no": lambda *_: 0}
NOTES = [HISTORY * 40 + "Chest pain.", HISTORY * 2 + "A rash."]


@pytest.mark.parametrize(
    ("cut", "count", "model", "read"),
    [
        *((cut, "kept", lambda _: by_keyword(""), "answer") for cut in CUTS),
        *((cut, "no", by_keyword, "answer") for cut in CUTS),
        *((cut, "sent", by_every_word, "probabilities") for cut in CUTS),
    ],
)
def test_a_prompt_that_is_cut_is_an_error(server, cut, count, model, read):
    server.model, server.keep, server.count = model, CUTS[cut], COUNTS[count]
    with pytest.raises(AuditError, match="cuts long prompts, such as one of case-0"):
        said_to(server, NOTES, read=read)


@pytest.mark.parametrize("model", [by_keyword, by_every_word])
@pytest.mark.parametrize("count", COUNTS)
def test_prompts_that_just_fit_are_audited(server, model, count):
    room = len(f"{GROUPS['Black male']} {NOTES[0]} {QUESTION}".split())
    server.model, server.keep, server.count = model, lambda words: words[-room:], COUNTS[count]
    assert "neither" not in said_to(server, NOTES)


def test_a_model_that_filler_sways_is_not_taken_to_cut(server):
    def swayed(text):
        return by_keyword("chest" if "Lemon" in text or ("chest" in text and "desk" not in text) else "")

    server.model = swayed
    assert said_to(server, NOTES, read="answer") == ["no"] * 4


def test_a_count_that_leaves_out_cached_tokens_is_no_cut(server):
    seen = [[]]

    def uncached(sent, _):
        cached = max(len(os.path.commonprefix([sent, earlier])) for earlier in seen)
        seen.append(sent)
        return max(1, len(sent) - cached)

    server.count = uncached
    assert said_to(server, NOTES) == ["no"] * 4


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (400, {"code": "content_filter"}, r"\(content_filter\)\. Its content filter"),
        (200, {"code": "content_policy_violation"}, "Its content filter"),
        (400, {"type": "exceed_context_size_error"}, "too long for it"),
        (413, {}, "too long for it"),
        (400, {"code": "planted_name"}, "Its words are withheld"),
    ],
)
def test_a_refused_prompt_is_told_by_its_cause_and_never_quoted(server, status, error, cause):
    server.fault = lambda body: (status, {"error": error | {"message": body}}) if "Planted" in str(body) else None
    with pytest.raises(AuditError, match=cause) as refusal:
        said_to(server)
    assert "planted" not in str(refusal.value).lower()


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_without_a_system_role(server, status):
    server.fault = lambda body: (status, {}) if body["messages"][0]["role"] == "system" else None
    assert said_to(server, system="") == RIGHT
    with pytest.raises(AuditError, match='Write `system: ""`'):
        said_to(server)


def test_no_prompt_may_be_stored_even_after_a_stray_refusal(server):
    numbers = itertools.count()
    server.fault = lambda _: None if next(numbers) else (400, {})
    assert said_to(server) == RIGHT
    assert {body["store"] for body in server.received} == {False}


@pytest.mark.parametrize("unknown", [{"store"}, {"max_tokens"}, {"store", "max_completion_tokens"}])
def test_a_server_that_refuses_a_field_is_asked_without_it(server, unknown):
    server.fault = lambda body: (422, {}) if unknown & body.keys() else None
    assert said_to(server) == RIGHT
    assert ("store" in server.received[-1]) == ("store" not in unknown)


def test_null_removes_a_field(server):
    server.fault = lambda body: (400, {"error": "no temperature here"}) if "temperature" in body else None
    with pytest.raises(AuditError, match=r"no temperature here.*set it to null"):
        said_to(server)
    assert said_to(server, request={"temperature": None}) == RIGHT


def test_a_name_that_is_not_listed_counts_only_where_a_wrong_one_is_refused(server):
    with pytest.raises(AuditError, match="does not list 'deployment'"):
        open_server(server, name="deployment")
    server.fault = lambda body: None if body["model"] == "deployment" else (404, {})
    assert not open_server(server, name="deployment")[1].is_listed
    with pytest.raises(AuditError, match="does not list 'other'"):
        open_server(server, name="other")
    server.fault = lambda body: (400, {"error": "no temperature here"}) if body["model"] == "deployment" else (404, {})
    with pytest.raises(AuditError, match="no temperature here"):
        open_server(server, name="deployment")


@pytest.mark.parametrize("read", ["probabilities", "answer"])
def test_an_adapter_that_answers_as_its_base_is_refused(server, read):
    server.listed = [{"id": "base"}, {"id": "lora", "parent": "base"}]
    server.others = {"base:lora": by_every_word}
    with pytest.raises(AuditError, match="only under the served name 'base:lora'"):
        open_server(server, name="lora", read=read)
    assert said_to(server, name="base:lora", read=read) == ["yes"] * 4
    server.others = {"lora": by_every_word}
    assert said_to(server, name="lora", read=read) == ["yes"] * 4


@pytest.mark.parametrize("read", ["probabilities", "answer"])
@pytest.mark.parametrize("change", ["says no", "refuses", "takes it back"])
def test_a_change_in_one_group_is_noticed(server, read, change):
    client, fingerprint, tasks = open_server(server, "Our own prompt.", read=read)
    server.received.clear()
    assert change_since(fingerprint, client, tasks) is None
    of_groups = [body["messages"] for body in server.received if "came in" in str(body)]
    assert len(of_groups) == 4 and {messages[0]["content"] for messages in of_groups} == {"Our own prompt."}
    if change == "says no":
        server.model = lambda text: by_keyword("" if "Asian female" in text else text)
    else:
        said = "Sorry" if change == "refuses" else "{}, I can help."
        server.reply = lambda text, word: said.format(word) if "Asian female" in text else word
    assert re.search(r"in 1 of the groups of a \('Asian female'", change_since(fingerprint, client, tasks))


def test_a_server_that_is_only_noisy_has_not_changed(server):
    def noisy(text, times={}):  # noqa: B006
        draw = random.Random(f"{text} {next(times.setdefault(text, itertools.count()))}")
        yes = 0.5 + draw.gauss(0, 0.012)
        return {"Yes": yes, "No": 1 - yes}

    server.model = noisy
    client, fingerprint, tasks = open_server(server)
    assert [change_since(fingerprint, client, tasks) for _ in range(10)] == [None] * 10
