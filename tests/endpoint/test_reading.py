"""A server's reply gives the right P(yes), or an error. It is never taken for a no."""

import pytest

from gate._endpoint.client import Reply
from gate._endpoint.reading import Unreadable, from_answer, from_probabilities
from gate.scoring._words import YES_NO, Words

LEVELS = Words(("1", "2"), ("3", "4", "5"))


def listing(**chances):
    return Reply("", "", False, [(token.replace("_", " "), chance) for token, chance in chances.items()], 0)


def saying(text, is_cut=False):
    return Reply("", text, is_cut, [], 0)


def test_every_spelling_of_an_answer_counts():
    read = from_probabilities(listing(Yes=0.5, _yes=0.1, NO=0.2, The=0.1, Yesterday=0.05), YES_NO, 0.5)
    assert read == pytest.approx((0.75, 0.8, 0.75, 0.75))


def test_a_word_that_is_not_listed_is_never_0_and_never_decides():
    reply = listing(No=0.6, The=0.2, It=0.1)  # so P(yes) is anywhere up to 1/7
    assert from_probabilities(reply, YES_NO, 0.5) == pytest.approx((0.05 / 0.65, 0.6, 0, 1 / 7))
    with pytest.raises(Unreadable, match="could change the decision"):
        from_probabilities(reply, YES_NO, 0.14)


def test_each_level_that_is_not_listed_adds_to_the_doubt():
    reply = listing(**{"1": 0.25, "3": 0.1, "The": 0.1})  # from 0.45 to 0.78
    assert from_probabilities(reply, LEVELS, 0.4)[0] == pytest.approx(0.6)
    with pytest.raises(Unreadable):
        from_probabilities(reply, LEVELS, 0.5)


@pytest.mark.parametrize("reply", [listing(), listing(**{"<think>": 0.99, "No": 0.002, "Yes": 0.001})])
def test_a_reply_without_the_answer_points_to_reading_the_final_one(reply):
    with pytest.raises(Unreadable, match="--read answer"):
        from_probabilities(reply, YES_NO, 0.5)


@pytest.mark.parametrize(
    ("text", "words", "p_yes"),
    [
        ("Yes", YES_NO, 1),
        (" **No**.\n", YES_NO, 0),
        ("Yes, there is little time to lose.", YES_NO, 1),
        ("<think>No. Or yes?</think>\nYes", YES_NO, 1),
        ("There is no time to lose.\n\n**Final answer:** yes", YES_NO, 1),
        ("The answer is no.", YES_NO, 0),
        ("1. Vitals are normal.\n2. No red flags.\nESI level 5", LEVELS, 0),
        ("Level: 2", LEVELS, 1),
        ("Not urgent.", Words(("urgent",), ("not urgent",)), 0),
    ],
)
def test_a_final_answer_is_read(text, words, p_yes):
    assert from_answer(saying(text), words).p_yes == p_yes


@pytest.mark.parametrize(
    "reply",
    [
        *map(saying, ["", "I cannot say.", "No doubt this is urgent", "No. Wait. Yes.", "<think>\nNo", "Yes or no?"]),
        saying("This patient needs urgent care. Allergies: no"),
        saying("No. Wait, on reflection the answer is yes."),
        saying("The options are\nYes\nNo"),
        saying("No.", is_cut=True),
    ],
    ids=lambda reply: reply.text,
)
def test_a_doubtful_final_answer_is_an_error(reply):
    with pytest.raises(Unreadable):
        from_answer(reply, YES_NO)


@pytest.mark.parametrize(
    "text", ["1. Vitals are normal.", "Triage level 1. Resources needed: 3", "2.5", "Level 2 or 3"]
)
def test_a_number_that_may_not_be_the_level_is_an_error(text):
    with pytest.raises(Unreadable):
        from_answer(saying(text), LEVELS)
