"""Blocked attention against the fused kernel in float32, with bfloat16 products emulated."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from transformers import BertConfig, BertModel, LlamaConfig, LlamaModel

from cgics_graph.models import attention
from tests.hardware import Bfloat16Products


def error(actual, expected):
    return float((actual.float() - expected).norm() / expected.norm())


@pytest.fixture
def blocked_calls(monkeypatch):
    calls = []
    real = attention._in_blocks
    monkeypatch.setattr(attention, "_in_blocks", lambda *given: calls.append(1) or real(*given))
    return calls


@pytest.mark.parametrize("seed", range(6))
def test_blocks_of_any_shape_agree_with_the_fused_kernel(seed, monkeypatch, blocked_calls):
    monkeypatch.setattr(attention, "QUERIES_PER_BLOCK", 100)
    monkeypatch.setattr(attention, "SCORES_PER_BLOCK", 40_000)
    random = np.random.default_rng(seed)
    batch, heads = random.integers(1, 4, 2)
    queries, keys = random.integers(128, 300, 2)
    scale = [None, 0.1][seed % 2]
    torch.manual_seed(seed)
    given = [torch.randn(batch, n, heads, 32).bfloat16().transpose(1, 2) for n in (queries, keys, keys)]
    with Bfloat16Products():
        actual = attention.attend(*given, scale)
    expected = functional.scaled_dot_product_attention(*(tensor.float() for tensor in given), scale=scale)
    assert blocked_calls
    assert actual.dtype == torch.bfloat16
    assert error(actual, expected) < 0.008


def test_an_offset_that_all_keys_share_costs_no_precision():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 200, 64).bfloat16()
    key = key + 30
    with Bfloat16Products():
        actual = attention.attend(query, key, value)
    assert error(actual, functional.scaled_dot_product_attention(query.float(), key.float(), value.float())) < 0.008


def test_float32_takes_the_fused_kernel():
    given = torch.randn(3, 1, 2, 200, 16)
    assert torch.equal(attention.attend(*given), functional.scaled_dot_product_attention(*given))


@pytest.mark.parametrize(
    ("kind", "config", "padding", "blocked"),
    [(BertModel, BertConfig, 0, True), (BertModel, BertConfig, 100, False), (LlamaModel, LlamaConfig, 0, False)],
)
def test_a_transformers_model_keeps_its_padding_and_its_causality(kind, config, padding, blocked, blocked_calls):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 32}
    model = kind(config(vocab_size=50, initializer_range=0.2, **sizes)).eval().requires_grad_(False)
    tokens = torch.randint(50, (1, 150))
    mask = torch.arange(150)[None] < 150 - padding
    expected = model(tokens, attention_mask=mask).last_hidden_state
    model.set_attn_implementation(attention.IMPLEMENTATION)
    with Bfloat16Products():
        actual = model.bfloat16()(tokens, attention_mask=mask).last_hidden_state
    assert bool(blocked_calls) is blocked
    assert error(actual, expected) < 0.02
