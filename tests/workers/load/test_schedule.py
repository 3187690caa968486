from collections import Counter

import numpy as np
import pytest
import tokenizers
from pydantic import ValidationError
from scipy import stats

from perfci.errors import BadInput
from perfci.suite.workload import Workload
from workers.load.schedule import schedule_of
from workers.load.tokenizer import load_tokenizer

KNOWN = "the and you that was for are with his they one have this from had but what can all be by"


def requests_of(seed=1, tokenizer=None, warm_up=False, **keys):
    return schedule_of(Workload(**keys), seed, load_tokenizer(tokenizer), warm_up).requests


def test_prompts_differ_from_each_other_and_from_those_of_another_seed():
    prompts = [each.prompt for seed in (1, 2) for each in requests_of(seed, requests=200)]
    assert len({tuple(prompt.split()[:8]) for prompt in prompts}) == 400
    assert {len(prompt.split()) for prompt in prompts} == {128}


@pytest.mark.parametrize("words", [KNOWN.split(), []], ids=["words", "letters"])
@pytest.mark.parametrize("shared", [0, 20])
def test_prompts_have_the_exact_length_that_the_server_will_count(tokenizer_file, words, shared):
    path = tokenizer_file(words)
    requests = requests_of(tokenizer=path, prompt_tokens=50, shared_prefix_tokens=shared)
    server = tokenizers.Tokenizer.from_file(path).compile()
    assert {len(server.encode(each.prompt).ids) for each in requests} == {50}


def test_a_file_that_is_no_tokenizer_is_bad_input(tmp_path):
    (tmp_path / "config.json").write_text('{"hidden_size": 8}')
    with pytest.raises(BadInput, match=r"config\.json: not a tokenizer"):
        load_tokenizer(tmp_path / "config.json")


@pytest.mark.parametrize("shared", [0, 64])
def test_warm_up_shares_not_even_a_first_word_with_what_is_measured(shared):
    keys = {"requests": 500, "warmup_requests": 500, "shared_prefix_tokens": shared}
    warm, measured = (
        {each.prompt.split()[0] for each in requests_of(warm_up=flag, **keys)}
        for flag in (True, False)
    )
    assert not warm & measured


def test_shared_prefixes_are_dealt_evenly_and_the_rest_is_each_prompts_own():
    requests = requests_of(requests=60, shared_prefix_tokens=100, shared_prefixes=3)
    words = [tuple(each.prompt.split()) for each in requests]
    assert list(Counter(each[:100] for each in words).values()) == [20, 20, 20]
    assert len({each[100:] for each in words}) == 60


def test_uniform_lengths_fill_their_range():
    requests = requests_of(requests=2000, prompt_tokens=20, prompt_spread_pct=50)
    assert {len(each.prompt.split()) for each in requests} == set(range(10, 31))
    assert {each.output_tokens for each in requests} == {64}


def test_lognormal_lengths_have_the_mean_and_spread_asked_for():
    keys = {"length_distribution": "lognormal", "output_tokens": 200, "output_spread_pct": 50}
    lengths = [each.output_tokens for each in requests_of(requests=5000, prompt_tokens=1, **keys)]
    assert (np.mean(lengths), np.std(lengths)) == pytest.approx((200, 100), rel=0.05)


@pytest.mark.parametrize("burstiness", [1, 0.25])
def test_arrivals_keep_the_rate_with_gamma_distributed_gaps(burstiness):
    requests = requests_of(requests=3001, prompt_tokens=1, rate=50, burstiness=burstiness)
    gaps_s = np.diff([each.due_s for each in requests])
    assert gaps_s.sum() == pytest.approx(60)
    assert stats.kstest(gaps_s, stats.gamma(burstiness, scale=0.02 / burstiness).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rate": 1, "concurrency": 1}, "not both"),
        ({"burstiness": 0.5}, 'needs a "rate"'),
        ({"shared_prefix_tokens": 128}, "make it smaller"),
        ({"shared_prefixes": 2}, "shared_prefix_tokens"),
        ({"dataset": "a.json", "prompt_spread_pct": 5}, "its own prompts"),
        ({"requests": 10**6, "prompt_tokens": 10**6}, "prompt tokens in all"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        Workload(**keys)
