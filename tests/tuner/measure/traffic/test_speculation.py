from benchmarks.traffic.simulation import Batching, Simulation
from search_spaces.traffic import Arrival
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.prompts import PromptMaker
from tuner.measure.traffic.request import TrafficRequest

PROSE = tuple(range(100_000, 100_800))  # outside the vocabulary, so that it can be told from random tokens


def test_no_real_prompt_is_sent_again_while_others_are_unsent():
    arrivals = tuple(Arrival(20 + n % 30, 5 + n % 11, text=f"prompt {n}") for n in range(200))
    world, sent = Simulation(Batching(4), seed=0), []
    send = world.send
    world.send = lambda arrival, due=None: sent.append(arrival.text) or send(arrival, due)
    measure(world, TrafficRequest(arrivals, time_to_first_token=1, speculates=True))
    texts = list(filter(None, sent))
    assert len(texts) > 200
    assert len(set(texts[:200])) == 200


def test_made_up_prompts_end_in_a_passage_that_they_have_only_once():
    arrivals = [Arrival(length, 8, prefix=prefix) for length in (1, 40, 3000) for prefix in ((), ((1, length),))]
    maker = PromptMaker(arrivals, 50_000, seed=0, prose=PROSE)
    prompts = [maker.make(arrival) for arrival in arrivals * 20]
    assert [len(prompt) for prompt in prompts] == [arrival.input_tokens for arrival in arrivals * 20]
    long_enough = [prompt for prompt in prompts if len(prompt) > 1]
    assert len(set(map(tuple, long_enough))) == len(long_enough)
    for prompt in long_enough:
        passage = [token for token in prompt if token in PROSE]
        assert len(passage) >= 32
        assert prompt[-len(passage) :] == list(range(passage[0], passage[-1] + 1))
