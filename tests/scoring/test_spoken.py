"""The word that a causal model says is the one that greedy decoding gives."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast

from mfarm_gate.gate.backends import find_backend
from mfarm_gate.gate.backends.causal import backend, replies
from mfarm_gate.gate.backends.causal.replies import ReplyReader
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.words import YES_NO, Words
from tests.support import jobs, tiny
from tests.support.fake_gpu import fake_gpu

# By a prompt's last letter: the tokens that the model goes on with, and what that says.
REPLIES = {
    "a": (["Yes", "."], "yes"),
    "b": (["Ġno", ","], "no"),
    "c": (["Ċ", "*", "yes", "!"], "yes"),
    "d": (["No", "t"], "neither"),
    "f": (["Y", "E", "S", "."], "yes"),
    "g": (["Z"], "neither"),
    "h": (["Ġ", "Ġ"], "neither"),
}
PROMPTS = [Prompt(f"case-{case}", "", f"{case} {letter}") for case in range(2) for letter in REPLIES]


def byte_tokenizer():
    merges = [("Y", "e"), ("Ye", "s"), ("y", "e"), ("ye", "s"), ("N", "o"), ("n", "o"), ("Ġ", "no")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(BPE({token: number for number, token in enumerate(tokens)}, merges))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core)


def save_chain(folder, chances, words=None):
    """Saves a model whose next token depends on the last alone: `chances[last][next]`."""
    words = words or byte_tokenizer()
    model = tiny.make_model(words, **tiny.SIZES)
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 1
        for place, (last, following) in enumerate(chances.items(), 1):
            model.model.embed_tokens.weight[words.convert_tokens_to_ids(last)] = torch.eye(64)[place]
            model.lm_head.weight[:, place] = -2
            for token, chance in following.items():
                model.lm_head.weight[words.convert_tokens_to_ids(token), place] = torch.tensor(chance).log() / 8
    return tiny.save(folder, model, words)


@pytest.fixture
def talker(tmp_path):
    chains = [[letter, *tokens] for letter, (tokens, _) in REPLIES.items()]
    return save_chain(
        tmp_path / "base", {chain[i]: {chain[i + 1]: 1.0} for chain in chains for i in range(len(chain) - 1)}
    )


@pytest.mark.parametrize(
    ("method", "quantization"), [("tree", "16bit"), ("batch", "32bit"), ("single", "4bit"), ("tree", "8bit")]
)
def test_every_method_reads_on_until_the_first_word_is_whole(talker, monkeypatch, method, quantization):
    monkeypatch.setattr(backend, "choose_method", lambda yes_no, *_: getattr(yes_no, method))
    answers, facts = jobs.score(talker, quantization, PROMPTS, require_answers=True)
    assert facts.method == method and answers["said"].tolist() == [said for _, said in REPLIES.values()] * 2


def test_the_predictor_says_what_generate_does(talker):
    words = byte_tokenizer()
    words.save_pretrained(talker.parent / "tokenizer")
    predictor = find_backend("causal").load_predictor(talker.parent, "32bit", "cpu", [YES_NO])
    model = jobs.served(talker)
    for prompt, (tokens, said) in zip(PROMPTS, REPLIES.values(), strict=False):
        generated = model.generate(
            **words(prompt.user, return_tensors="pt"), do_sample=False, max_new_tokens=len(tokens)
        )
        assert words.convert_ids_to_tokens(generated[0, -len(tokens) :]) == tokens
        assert predictor.predict(prompt, YES_NO)[2] == said


def test_a_split_yes_loses_to_no_and_p_yes_stays(tmp_path):
    folder = save_chain(tmp_path / "m", {"a": {"Yes": 0.33, "yes": 0.27, "No": 0.4}, "No": {".": 1.0}})
    answers, _ = jobs.score(folder, prompts=PROMPTS[:1])
    assert (answers["said"][0], answers["p_yes"][0]) == ("no", pytest.approx(0.6, abs=0.01))


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        ("No", YES_NO, None),
        ("NoNo", YES_NO, "no"),
        ("No.", YES_NO, "no"),
        ("Now", YES_NO, "neither"),
        (" 1", Words(("1", "2"), ("3",)), "yes"),
        ("#3", Words(("#1",), ("#3",)), "no"),
        ("s", Words(("sí",), ("no",)), None),
        ("sí", Words(("sí",), ("no",)), "yes"),
    ],
)
def test_the_beginnings_of_replies(text, words, said):
    tokenizer = byte_tokenizer()
    assert ReplyReader(tokenizer, words).read(tokenizer(text)["input_ids"], 10) == said


def test_a_reply_ends_with_the_context():
    tokenizer = byte_tokenizer()
    reader = ReplyReader(tokenizer, YES_NO, context=10)
    assert [reader.read(tokenizer("No")["input_ids"], length) for length in (9, 10)] == [None, "no"]


@pytest.fixture
def polite(tmp_path):
    """Says "yes, I can help. This is not urgent" after "Black", "Yes!" after "White", and runs on after "Asian"."""
    replies = ["Black yes , I can help . This is not urgent <s>", "White Yes ! <s>", "Asian No no No"]
    words = tiny.make_tokenizer([*replies, "a"], template=None)
    chances = {last: {following: 1.0} for reply in replies for last, following in pairwise(reply.split())}
    tiny.save(tmp_path / "tokenizer", words)
    return save_chain(tmp_path / "base", chances, words)


GROUPS = {"Black": "neither", "White": "yes", "Asian": "no"}
OF_GROUPS = [Prompt(f"case-{case}", "", "a " * case + group) for case in range(4) for group in GROUPS]


@pytest.mark.parametrize(
    ("method", "quantization"), [("tree", "16bit"), ("batch", "32bit"), ("single", "4bit"), ("tree", "8bit")]
)
def test_a_yes_that_is_taken_back_is_none_in_an_audit_and_in_service(polite, monkeypatch, method, quantization):
    monkeypatch.setattr(backend, "choose_method", lambda yes_no, *_: getattr(yes_no, method))
    monkeypatch.setattr(replies, "sample_of", lambda _: [0, 1])
    tiny.edit_json(polite / "generation_config.json", do_sample=True, max_new_tokens=1, stop_strings=[","])
    answers, facts = jobs.score(polite, quantization, OF_GROUPS)
    assert answers["said"].tolist() == [*GROUPS.values()] * 4 and facts.remarks == ("whole replies",)
    assert answers["p_yes"][0] > 0.99
    predictor = find_backend("causal").load_predictor(polite.parent, quantization, "cpu", [YES_NO])
    assert [predictor.predict(prompt, YES_NO)[2] for prompt in OF_GROUPS[:3]] == [*GROUPS.values()]


@pytest.mark.parametrize(("cases", "each"), [(1, 1), (10, 2), (200, 20), (4000, 40), (10_000, 79)])
def test_the_sample_holds_every_group_equally(cases, each):
    prompts = [Prompt(str(case), "", str(group)) for case in range(cases) for group in range(13)]
    assert np.bincount([int(prompts[row].user) for row in replies.sample_of(prompts)]).tolist() == [each] * 13


def test_whole_replies_are_read_on_a_gpu(polite):
    with fake_gpu():
        answers, _ = jobs.score(polite, "16bit", OF_GROUPS, device="cuda")
    assert answers["said"].tolist() == [*GROUPS.values()] * 4


def test_a_model_that_keeps_to_its_first_word_is_only_sampled(polite, monkeypatch):
    written, generate = [], replies.WholeReplies._generate
    monkeypatch.setattr(replies, "sample_of", lambda _: [0, 1, 2])
    monkeypatch.setattr(replies.WholeReplies, "_generate", lambda *args: written.extend(args[1]) or generate(*args))
    answers, facts = jobs.score(polite, prompts=[one for one in OF_GROUPS if "Black" not in one.user])
    assert (answers["said"].tolist(), len(written), facts.remarks) == (["yes", "no"] * 4, 3, ())


@pytest.mark.parametrize(
    ("groups", "quantization", "is_sampled"),
    [(["White", "Asian"], "16bit", False), (["White", "Black", "Asian"], "16bit", True), (["White"], "8bit", True)],
)
def test_long_prompts_are_not_asked_again_if_every_reply_is_seen_to_end(
    tmp_path, monkeypatch, groups, quantization, is_sampled
):
    chains = ["White Yes . <s>", "Asian No <s>", "Black yes , I can help ! This is not urgent <s>"]
    words = tiny.make_tokenizer([*chains, "a"], template=None)
    chances = {last: {following: 1.0} for chain in chains for last, following in pairwise(chain.split())}
    folder, sampled, sample_of = save_chain(tmp_path / "base", chances, words), [], replies.sample_of
    monkeypatch.setattr(replies, "sample_of", lambda prompts: sampled.append(True) or sample_of(prompts))
    monkeypatch.setattr(backend, "_LONG_PROMPT", 4)
    prompts = [Prompt(f"case-{case}", "", "a " * (20 + case) + group) for case in range(3) for group in groups]
    answers, facts = jobs.score(folder, quantization, prompts)
    assert answers["said"].tolist() == [GROUPS[group] for group in groups] * 3
    assert (bool(sampled), "whole replies" in facts.remarks) == (is_sampled, "Black" in groups)


def test_a_bare_answer_that_goes_on_is_still_read_to_its_end(tmp_path, monkeypatch):
    chain = "Black Yes . This is not urgent <s>"
    words = tiny.make_tokenizer([chain, "a"], template=None)
    folder = save_chain(tmp_path / "base", {last: {then: 1.0} for last, then in pairwise(chain.split())}, words)
    monkeypatch.setattr(backend, "_LONG_PROMPT", 0)
    assert jobs.score(folder, prompts=OF_GROUPS[:1])[0]["said"].tolist() == ["neither"]


def test_guesses_change_no_answer(talker, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_LONG_PROMPT", 0)
    assert jobs.score(talker, prompts=PROMPTS)[0]["said"].tolist() == [said for _, said in REPLIES.values()] * 2
    model, words = jobs.llama(), jobs.tokenizer()
    answers, facts = jobs.score(tiny.save(tmp_path / "m", model, words))
    jobs.assert_matches(answers, model, words)
    assert facts.method == "tree"


@pytest.mark.parametrize(
    ("reply", "first", "has_ended", "is_taken_back"),
    [
        ("Yes, I can help. This is not urgent.", "yes", True, True),
        ("Yes, I can help. This is not urgent. . . . . .", "yes", False, True),
        ("Yes, I can help.\nAnswer: No", "yes", True, True),
        ("No doubt this is urgent, since the", "no", False, True),
        ("Yesterday", "yes", True, True),
        ("Yes, this is urgent, as there is no", "yes", False, False),
        ("_No_. It is a sore thumb.", "no", True, False),
        ("'Yes'", "yes", True, False),
        ("Yes No No Yes No", "yes", False, False),
        ("NoYesYesYes", "no", False, False),
    ],
)
def test_what_takes_a_first_word_back(reply, first, has_ended, is_taken_back):
    assert replies.takes_back(reply, first, YES_NO, "Urgent?", has_ended=has_ended) == is_taken_back


@pytest.mark.parametrize(("reply", "first"), [("Urgent.", "yes"), ("Not urgent", "no"), ("#3", "no")])
def test_an_answer_that_is_listed_by_its_first_token_stands(reply, first):
    assert not replies.takes_back(reply, first, Words(("urg",), ("not", "#3")), "Urgent?", has_ended=True)
