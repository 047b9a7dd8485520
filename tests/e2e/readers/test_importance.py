"""Our importance matrices are llama-imatrix's, and llama-quantize reads them."""

import re

import numpy as np
import pytest
from test_architectures import CASES, Case, random_model, save

from support.files import read_gguf
from support.folders import convert
from support.programs import llama, quantplan
from support.runtime import importance, importance_differences

MODELS = {
    "llama": CASES["llama"],
    "gemma3": CASES["gemma3-period"],
    "phi3": CASES["phi3"],
    "granitemoe": CASES["granitemoe"],
    "qwen35moe": CASES["qwen35moe"],
    "gemma4": CASES["gemma4"],
    "gemma4-experts": CASES["gemma4-experts"],
    "deepseek2": CASES["deepseek2"],
    "gpt2": Case("gpt2", dict(n_positions=512)),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_is_what_llama_imatrix_measures(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, model, text = MODELS[name], tmp_path / "model.gguf", tmp_path / "text.txt"
    save(random_model(case), case, tmp_path / "model")
    convert(tmp_path / "model", model)
    text.write_text("".join(np.random.default_rng(0).choice(list("the quick fox,"), 2000)))
    sizes = ("-c", 512, "--chunks", 3, "-t", 1, "--no-ppl")
    llama("imatrix", "-m", model, "-f", text, *sizes, "-o", "theirs.gguf")
    theirs = importance(tmp_path / "theirs.gguf")

    def differences(precision):
        flags = ("--calibration", text, "--samples", 3, "--precision", precision)
        quantplan("calibrate", "model", *flags, "-o", "ours.gguf", "--force")
        return importance_differences(importance(tmp_path / "ours.gguf"), theirs)

    def shapes(name):
        """For the matrices of heads, llama-imatrix keeps one count, and we keep one each."""
        tensors = read_gguf(tmp_path / name).tensors
        return {key: tensors[key].shape for key in tensors if not re.search("_[kv]_b", key)}

    in_float32 = differences("float32")
    # llama.cpp's table of GELU sends a few tokens to other experts.
    worst = np.quantile(in_float32, 0.99 if name == "gemma4-experts" else 1)
    assert np.median(in_float32) < 0.002 and worst < 0.05
    assert shapes("ours.gguf") == shapes("theirs.gguf")
    assert np.median(differences("auto")) < 0.01, "BF16, on a CPU that has it"

    quantplan("run", "model", "--type=Q4_0", "--imatrix=theirs.gguf", "-o", "own.gguf")
    llama("quantize", "--imatrix", "ours.gguf", model, "q.gguf", "Q4_0", 1)
    recorded = read_gguf(tmp_path / "q.gguf").metadata
    assert recorded["quantize.imatrix.entries_count"] == len(theirs)
    assert recorded["quantize.imatrix.chunks_count"] == 3
