"""The guide's description of Seed-OSS gives transformers' logits."""

import numpy as np
import torch

from support.descriptions import describe, guides_example
from support.families import PROMPT, Family, write_family
from support.folders import convert
from support.llama import last_logits
from support.programs import ROOT, quantplan, quantplan_json
from support.runtime import runtime_logits


def test_the_guides_example_runs_in_llama_cpp_and_in_calibration(tmp_path):
    # As in the published model, the heads are wider than the hidden state.
    settings = dict(head_dim=32, rope_theta=1e7, rope_scaling={"rope_type": "default"})
    folder, gguf = tmp_path / "seed", tmp_path / "seed.gguf"
    model = write_family(Family("seed_oss", settings), folder)
    cause = quantplan("plan", folder, status=1).stderr.splitlines()[0].partition("config.json")[2]
    assert "nearest" in cause and cause in (ROOT / "docs/guide/new-family.md").read_text()
    describe("seed_oss", guides_example())
    assert convert(folder, gguf).keys() == {"user-description"}
    assert quantplan_json("plan", folder, "--type=F32")["reader_versions"]["llama.cpp"] == "b9222"

    ids, found = last_logits(gguf, PROMPT, "--ctx-size", 256)
    with torch.no_grad():
        expected = model(torch.tensor([list(ids)])).logits.numpy()
    assert np.abs(found - expected[0, -1]).max() < 2e-5 * np.abs(expected).max()
    for source in (folder, gguf):
        assert np.abs(runtime_logits(source, np.array([ids])) - expected).max() < 1e-4
