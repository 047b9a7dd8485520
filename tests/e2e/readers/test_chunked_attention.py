"""Llama 4's chunks and temperature begin at 8192 tokens, and llama.cpp takes no other length."""

import numpy as np
import torch

from support.families import Family, write_family
from support.runtime import runtime_logits

SMALL = dict(
    num_hidden_layers=4,
    hidden_size=16,
    intermediate_size=16,
    num_attention_heads=1,
    num_key_value_heads=1,
    head_dim=8,
    num_local_experts=2,
    max_position_embeddings=16384,
)


def test_the_logits_past_the_first_chunk_are_those_of_transformers(tmp_path):
    def sharpen(model):
        model.model.layers[3].self_attn.q_proj.weight *= 20

    model = write_family(Family("llama4_text", SMALL, prepare=sharpen), tmp_path / "model")
    model.set_attn_implementation("sdpa")
    ids = np.random.default_rng(0).integers(256, size=(1, 8200))
    with torch.no_grad():
        expected = model(torch.tensor(ids)).logits.numpy()
    found = runtime_logits(tmp_path / "model", ids)
    assert np.abs(found - expected)[0, 8185:].max() < 1e-3
