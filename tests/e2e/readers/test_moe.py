"""Mixtures of experts in the formats built on safetensors, judged by transformers and mlx-lm."""

import json
from pathlib import Path

# Once MLX has loaded the system's C++ library, PyTorch cannot load its newer one.
import torch

# isort: split
import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.utils import load_model
from test_architectures import CASES, random_model, save
from transformers import AutoModelForCausalLM

from support.programs import quantplan_json
from support.runtime import runtime_logits

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

IDS = np.array([[5, 17, 40, 9, 33, 21, 8, 60]])


def converted(name, *flags):
    """The plan, and the types of the experts."""
    model = random_model(CASES[name])
    save(model, CASES[name], Path("m"))
    # mlx-lm reads the keys of transformers 4.
    config = json.loads(Path("m/config.json").read_text())
    config |= dict(rope_theta=config["rope_parameters"]["rope_theta"])
    config |= dict(num_experts=config["num_local_experts"], head_dim=config.get("head_dim") or 16)
    Path("m/config.json").write_text(json.dumps(config))
    plan = quantplan_json("run", "m", *flags, "-o", "q")
    marks = ("experts", "switch_mlp", "_linear")
    return plan, {t["type"] for t in plan["tensors"] if any(mark in t["name"] for mark in marks)}


def assert_computes_as_we_do(logits):
    expected = runtime_logits(Path("q"), IDS)
    assert np.linalg.norm(logits - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "experts"),
    [("mixtral-fused", "int4"), ("qwen3moe-fused", "int4"), ("granitemoe", "F32")],
)
def test_transformers_loads_fused_experts_from_compressed_tensors(name, experts):
    plan, types = converted(name, "--type=int4", "--group-size=32")
    assert types == {experts} and "transformers" in plan["readers"]
    model, report = AutoModelForCausalLM.from_pretrained(
        "q", dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    with torch.no_grad():
        assert_computes_as_we_do(model(torch.tensor(IDS)).logits.numpy())


@pytest.mark.parametrize(
    "name", ["mixtral-fused", "qwen3moe-fused", "granitemoe", "granitemoe-renamed"]
)
def test_mlx_lm_loads_fused_experts(name):
    plan, types = converted(name, "--format=mlx", "--type=int4", "--group-size=32")
    assert types == {"int4"} and "mlx-lm" in plan["readers"]
    model, _ = load_model(Path("q"), strict=True)
    assert_computes_as_we_do(np.array(model(mx.array(IDS)).astype(mx.float32)))
