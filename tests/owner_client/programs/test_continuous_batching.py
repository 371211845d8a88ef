import random
from dataclasses import replace

import pytest

from orchestrator.confined.program import CONTEXT_VARIABLE, GenerateRequest, ProgramContext
from owner_client.programs import transformers as transformers_engine
from owner_client.programs.transformers import decoder, forward
from owner_client.programs.transformers.forward import Forward

START = "A start that every prompt shares. "


def requests(count, start=START):
    dice = random.Random(count)
    texts = [start + "".join(dice.choices("ab c", k=dice.randint(1, 60))) for _ in range(count)]
    texts[:2] = [start + "a"] * 2  # the same prompt twice, and hardly longer than the start
    return [GenerateRequest(text=text, max_new_tokens=dice.randint(1, 45)) for text in texts]


@pytest.fixture
def passes(monkeypatch):
    """The rows and the new columns of each pass through the network."""
    seen, step = [], Forward.step

    def noting(self, ids, mask, cache, new=1):
        seen.append((len(ids), ids.shape[1] if cache is None else new))
        return step(self, ids, mask, cache, new)

    monkeypatch.setattr(Forward, "step", noting)
    return seen


@pytest.mark.parametrize("start", [START, ""])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mixtral"])
def test_rows_that_come_and_go_get_their_own_replies(
    saved, load, monkeypatch, caplog, architecture, start
):
    folder, asked = saved(architecture)[0], requests(20, start)
    monkeypatch.setitem(forward._GROUP_TOKENS, "cpu", 150)
    engine = load(folder, batch_size=8)
    assert engine._forward.plain_bytes_per_token
    assert engine.generate(asked) == load(folder, batch_size=1).generate(asked)
    assert "failed" not in caplog.text  # or fixed batches would have given the replies


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_a_row_that_changes_its_place_keeps_its_dice_and_its_stops(
    saved, load, caplog, architecture
):
    folder = saved(architecture)[0]
    asked = [
        replace(each, temperature=n % 3 / 2, seed=n, stop=tuple("aeiou"[: n % 4]))
        for n, each in enumerate(requests(16))
    ]
    assert load(folder, batch_size=6).generate(asked) == load(folder, batch_size=1).generate(asked)
    assert "failed" not in caplog.text


@pytest.mark.parametrize("architecture", ["mistral", "mamba"])
def test_a_window_or_a_recurrent_state_is_never_cut(saved, load, architecture):
    assert not load(saved(architecture)[0])._forward.plain_bytes_per_token


def test_it_takes_fewer_passes_and_tokens_than_fixed_batches(llama, load, passes, monkeypatch):
    engine, asked, costs = load(llama[0], batch_size=8), requests(40), []
    for plain_bytes in (engine._forward.plain_bytes_per_token, 0):
        monkeypatch.setattr(engine._forward, "plain_bytes_per_token", plain_bytes)
        passes.clear()
        engine.generate(asked)
        assert max(rows for rows, _ in passes) == 8
        costs.append((len(passes), sum(rows * columns for rows, columns in passes)))
    (continuous_passes, continuous_tokens), (fixed_passes, fixed_tokens) = costs
    assert continuous_passes < fixed_passes
    assert continuous_tokens < fixed_tokens - 10 * len(START)


@pytest.mark.parametrize(("tokens_of_room", "most_rows"), [(1, 1), (400, 2), (850, 5), (9999, 20)])
def test_a_batch_takes_only_the_rows_that_can_reach_their_limit_in_its_memory(
    llama, load, passes, tokens_of_room, most_rows
):
    engine = load(llama[0])
    asked = [GenerateRequest(text=f"{n:02} " + "a" * 50, max_new_tokens=40) for n in range(20)]
    assert 90 < len(engine.codec.encode_request(asked[0])) + 40 < 100
    room = tokens_of_room * engine._forward.plain_bytes_per_token
    engine._decoder = replace(engine._decoder, cache_bytes=room)
    assert all(reply.stop_reason != "error" for reply in engine.generate(asked))
    assert max(rows for rows, _ in passes) == most_rows


def test_the_cache_keeps_to_a_quarter_of_the_plans_memory(llama, monkeypatch):
    step, sizes = Forward.step, []

    def weighing(*arguments):
        logits, cache = step(*arguments)
        tensors = [each for layer in cache.layers for each in (layer.keys, layer.values)]
        sizes.append(sum(each.untyped_storage().nbytes() for each in tensors))
        return logits, cache

    monkeypatch.setattr(Forward, "step", weighing)
    asked, outcomes = [GenerateRequest(text=f"{n}", max_new_tokens=4) for n in range(100)], []
    for memory_mib in (1, 16_384):
        context = ProgramContext(context_tokens=512, memory_mib=memory_mib)
        monkeypatch.setenv(CONTEXT_VARIABLE, context.to_json())
        outcomes.append((transformers_engine.load(llama[0]).generate(asked), max(sizes)))
    (replies, small), (same_replies, large) = outcomes
    assert small <= 2**20 / 4 < large
    assert replies == same_replies


def test_a_cache_of_unknown_size_gets_fewer_rows_for_longer_replies(
    saved, load, passes, monkeypatch
):
    engine = load(saved("mistral")[0])
    monkeypatch.setattr(decoder, "_TOKENS_PER_BATCH", 60)
    for new_tokens, most_rows in ((5, 12), (20, 3)):
        passes.clear()
        engine.generate([GenerateRequest(text="a", max_new_tokens=new_tokens)] * 20)
        assert max(rows for rows, _ in passes) == most_rows


def test_a_failure_half_way_loses_no_reply(llama, load, monkeypatch):
    engine, asked = load(llama[0], batch_size=8), requests(20)
    expected, step, calls = engine.generate(asked), Forward.step, []

    def failing_once(*arguments):
        calls.append(None)
        if len(calls) == 30:
            raise MemoryError
        return step(*arguments)

    monkeypatch.setattr(Forward, "step", failing_once)
    assert engine.generate(asked) == expected
    assert len(calls) > 30
