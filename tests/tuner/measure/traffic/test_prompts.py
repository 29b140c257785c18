import json

import pytest

from search_spaces.traffic import Arrival
from tuner.measure.traffic.prompts import PromptMaker


def shared(first, second):
    first, second = (prompt.split() if isinstance(prompt, str) else prompt for prompt in (first, second))
    return [one == other for one, other in zip([*first, 0], [*second, None], strict=False)].index(False)


@pytest.mark.parametrize("vocabulary", [None, 50_000])
def test_a_conversation_is_shared_within_a_pass_and_a_system_prompt_always(vocabulary):
    sample = [Arrival(60 + turn, 4, prefix=((0, 16), (1 + talk, 32))) for talk in range(20) for turn in range(2)]
    prompts = PromptMaker(sample, vocabulary, seed=1)
    first, second = ([prompts.make(arrival) for arrival in sample] for _ in range(2))
    assert shared(first[0], first[1]) == shared(second[0], second[1]) == 48
    assert shared(first[0], first[2]) == shared(first[0], second[0]) == 16


def test_real_text_is_sent_as_it_is_once_and_never_repeated():
    sample = [Arrival(20, 4, text="Please sum up this long report for me: " + topic * 8) for topic in ("tax ", "art ")]
    prompts = PromptMaker(sample, 1000, seed=0)
    passes = [[prompts.make(arrival) for arrival in sample] for _ in range(200)]
    assert passes[0] == [arrival.text for arrival in sample]
    assert len({first[:12] for first, _ in passes}) == 200
    assert all(shared(*both) >= 8 and len(both[0]) <= len(sample[0].text) for both in passes)


def test_a_logged_chat_starts_anew_in_each_pass_whether_messages_or_tools_come_first():
    chat = {"messages": [{"role": "system", "content": "Be brief."}], "tools": [{"function": {"name": "f"}}], "seed": 1}
    arrival = Arrival(20, 4, text="Be brief.", body=json.dumps(chat | {"stop": "."}))
    prompts = PromptMaker([arrival], 1000, seed=0)
    first, *later = (prompts.make(arrival) for _ in range(200))
    assert first == chat
    assert len({each["messages"][0]["content"].removesuffix("Be brief.") for each in later}) == 199
    assert len({each["tools"][0]["function"]["description"] for each in later}) == 199
