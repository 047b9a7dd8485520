"""What is particular to Kimi's folders: K2's YaRN ramp, the vocabulary, K3's residuals."""

import itertools
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from support.batch import refusal
from support.families import PROMPT, YARN, Family, all_families, write_family
from support.files import read_gguf
from support.folders import convert, tiny_llama
from support.kinds import tiktoken_file
from support.llama import last_logits
from support.programs import quantplan
from support.runtime import runtime_logits

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_k2s_ramp_is_refused_in_a_folder_and_passed_as_flags_from_a_gguf():
    ramp = dict(beta_fast=1.0, beta_slow=1.0, mscale=1.0, mscale_all_dim=1.0)
    settings = all_families()["kimi_k25"].settings | dict(rope_scaling=YARN | ramp)
    model = write_family(Family("deepseek_v3", settings), Path("model"))
    config = Path("model/config.json")
    stated = json.loads(config.read_text()) | {"model_type": "kimi_k2"}
    config.write_text(json.dumps(stated))
    message = refusal("plan", "model")

    del stated["rope_parameters"]["beta_fast"]
    config.write_text(json.dumps(stated))
    convert(
        "model", Path("source.gguf"), "--override-kv=deepseek2.rope.scaling.yarn_beta_fast=float:1"
    )
    done = quantplan("run", "source.gguf", "--type=F32", "-o", "m.gguf")
    flags = shlex.split(done.stdout.partition("Try it: ")[2])[-4:]
    assert " ".join(flags) in message
    ids, found = last_logits(Path("m.gguf"), PROMPT, "--ctx-size", 256, *flags)
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0, -1].numpy()
    assert np.abs(found - expected).max() < 1e-4
    assert np.abs(runtime_logits(Path("m.gguf"), np.array([ids]))[0, -1] - expected).max() < 1e-4
    assert np.abs(last_logits(Path("m.gguf"), PROMPT, "--ctx-size", 256)[1] - expected).max() > 0.01


def test_the_vocabulary_is_known_by_its_size():
    ranks = 163584
    triples = map(bytes, itertools.product(range(33, 127), repeat=3))
    tokens = [*(bytes([byte]) for byte in range(256)), *itertools.islice(triples, ranks - 256)]
    folder = tiny_llama(blocks=1, width=8, rows=ranks + 256)
    folder.config |= {"bos_token_id": None, "eos_token_id": None}
    config = {"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}}
    config |= {"eos_token": "[EOS]", "added_tokens_decoder": {ranks + 1: {"content": "[EOS]"}}}
    folder.files = {"tiktoken.model": tiktoken_file(tokens), "tokenizer_config.json": config}
    convert(folder.write(Path("model")), Path("m.gguf"))
    metadata = read_gguf(Path("m.gguf")).metadata
    assert metadata["tokenizer.ggml.pre"] == "kimi-k2"
    assert metadata["tokenizer.ggml.eos_token_id"] == ranks + 1


def test_k3_is_pruned_only_by_whole_runs_of_residuals():
    write_family(all_families()["kimi_k3"], Path("model"))
    assert "starts the residual again" in refusal("plan", "model", "--prune-layers=1")
    convert(Path("model"), Path("m.gguf"), "--prune-layers=0,1")
    assert read_gguf(Path("m.gguf")).metadata["kimi-k3.block_count"] == 2
