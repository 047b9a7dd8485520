"""Multi-token heads are the converter's tensors, and draft as they do in the newer llama.cpp."""

import ctypes
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support.converter import convert_with_llama_cpp
from support.families import all_families, write_family
from support.files import read_gguf
from support.folders import END, END_ID, convert
from support.hybrids import tiny_qwen35
from support.llama import last_logits
from support.newer_llama import bindings
from support.programs import quantplan_json
from support.runtime import runtime_logits

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MODEL, OURS, DEFAULT = Path("model"), Path("ours.gguf"), Path("default.gguf")
NAMES = "qwen35 qwen3next qwen4_exp nemotron_h_moe".split()
NAMES += "glm4_moe glm4_moe_lite glm_moe_dsa glm5_next".split()
IDS = np.random.default_rng(0).integers(END_ID, size=9)


def append_head(tensors, config, has_copies):
    """As DeepSeek stores it: one more block, here a copy of one with experts."""
    settings = config.get("text_config", config)
    settings["num_nextn_predict_layers"] = 1
    blocks = [re.match(r".*layers\.\d+\.", n) for n in sorted(tensors) if "mlp.gate.weight" in n]
    indexed = [b for b in blocks if f"{b[0]}self_attn.indexer.wk.weight" in tensors]
    own = (indexed or blocks)[-1][0]
    head = re.sub(r"\d+\.$", f"{settings['num_hidden_layers']}.", own)
    copied = [name for name in tensors if name.startswith(own) and "hc_" not in name]
    tensors |= {name.replace(own, head): tensors[name].clone() for name in copied}
    added = {name: torch.normal(1, 0.2, (64,)) for name in ("enorm", "hnorm", "shared_head.norm")}
    added["eh_proj"] = torch.normal(0, 0.1, (64, 128))
    if has_copies:
        added["embed_tokens"] = torch.normal(0, 1, (264, 64))
        added["shared_head.head"] = tensors["lm_head.weight"].clone()
    tensors |= {f"{head}{name}.weight": tensor for name, tensor in added.items()}


def write_model(name):
    if name == "qwen35":
        folder = tiny_qwen35(multi_token=True)
        folder.config["architectures"] = ["Qwen3_5ForCausalLM"]
        return folder.write(MODEL)
    family = all_families()[name]
    write_family(family, MODEL)
    tensors = load_file(MODEL / "model.safetensors")
    config = json.loads((MODEL / "config.json").read_text()) | family.converter_keys
    if name.startswith("glm"):
        append_head(tensors, config, has_copies=name.startswith("glm4"))
    save_file(tensors, MODEL / "model.safetensors")
    (MODEL / "config.json").write_text(json.dumps(config))
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    tokenizer["additional_special_tokens"] = family.converter_tokens
    (MODEL / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return MODEL


def newer_drafts(path, ids):
    """The head's logits at each token but the last, given its hidden state and the next token."""
    api, count = bindings(), len(ids) - 1
    loading = api.llama_model_default_params()
    loading.load_mtp = True
    model = api.llama_model_load_from_file(bytes(path), loading)
    n_embd, n_vocab = api.llama_model_n_embd_out(model), 264

    def run(kind, tokens, states=None):
        settings = api.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 256, 1, 1
        settings.ctx_type, settings.type_k, settings.type_v, settings.flash_attn_type = (
            kind,
            0,
            0,
            0,
        )
        context = api.llama_init_from_model(model, settings)
        api.llama_set_embeddings_nextn(context, True, False)
        batch = api.llama_batch_ext_init(context)
        for i, token in enumerate(tokens):
            assert api.llama_batch_ext_add_token(batch, 0, int(token)) == i
            api.llama_batch_ext_set_pos(batch, i, ctypes.byref(ctypes.c_int32(i)))
            api.llama_batch_ext_set_output_logits(batch, i, True)
            if states is not None:
                state = api.llama_embd(np.ctypeslib.as_ctypes(states[i]), 1, n_embd)
                assert api.llama_batch_ext_set_embd_state(batch, i, state)
        assert api.llama_process(context, api.LLAMA_PROCESS_TYPE_DECODE, batch) == 0
        hidden = np.ctypeslib.as_array(api.llama_get_embeddings_nextn(context), (count, n_embd))
        logits = np.ctypeslib.as_array(api.llama_get_logits(context), (count, n_vocab))
        found = hidden.copy(), logits.copy()
        api.llama_batch_ext_free(batch)
        api.llama_free(context)
        return found

    hidden = run(api.LLAMA_CONTEXT_TYPE_DEFAULT, ids[:-1])[0]
    drafts = run(api.LLAMA_CONTEXT_TYPE_MTP, ids[1:], hidden)[1]
    api.llama_model_free(model)
    return drafts


@pytest.mark.parametrize("name", NAMES)
def test_a_head_is_the_converters_and_drafts_as_in_llama_cpp(name):
    left_out = "multi-token-head-left-out" in convert(write_model(name), DEFAULT)
    convert(MODEL, OURS, "--multi-token-head")
    ours, theirs = (read_gguf(file).tensors for file in (OURS, convert_with_llama_cpp(MODEL)))
    head = next(n for n in theirs if "eh_proj" in n).partition("nextn")[0]
    in_head = [{n: t.array() for n, t in f.items() if n.startswith(head)} for f in (ours, theirs)]
    # In Qwen4 the converter stacks two matrices of each hyper-connection.
    compared = [n for n in in_head[0] | in_head[1] if not re.search(r"hc_[af]\w+_(down|inj)", n)]
    for tensor in compared:
        assert np.allclose(*(file[tensor].squeeze() for file in in_head), 1e-6, 1e-7), tensor

    expected = newer_drafts(OURS, IDS)
    found = runtime_logits(OURS, IDS[None], drafts=True)[0, :-1]
    assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()

    release = quantplan_json("plan", OURS, "--type=F32")["reader_versions"]["llama.cpp"]
    if release == "b9222":
        assert np.isfinite(last_logits(OURS, "ab", "--ctx-size", 256)[1]).all() and not left_out
    elif left_out:
        if quantplan_json("plan", DEFAULT, "--type=F32")["reader_versions"]["llama.cpp"] == "b9222":
            last_logits(DEFAULT, "ab", "--ctx-size", 256)
        # llama-debug can exit before its logging thread has printed the reason.
        with pytest.raises(AssertionError, match="exited 1"):
            last_logits(OURS, "ab", "--ctx-size", 256)
