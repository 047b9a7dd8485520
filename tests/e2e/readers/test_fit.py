"""--fit against the buffers that llama-server allocates for the command that it prints."""

import re
import shlex
import subprocess

import pytest

from support.batch import noise
from support.files import read_gguf
from support.folders import tiny_llama, tiny_mixture
from support.hybrids import tiny_deepseek, tiny_gemma4, tiny_qwen35
from support.llama import answer
from support.programs import READERS, llama, quantplan_json, real_model

MIB = 1 << 20


def served(command):
    """The bytes of each kind of buffer, once the server has loaded the model."""
    program, *flags = shlex.split(command)
    quiet = ("--no-mmap", "--no-warmup", "--threads", "1", "--verbose")
    sizes = {"model": 0.0, "KV": 0.0, "RS": 0.0, "compute": 0.0, "output": 0.0}
    with subprocess.Popen(
        [READERS / "bin" / program, *flags, *quiet, "--host", "127.0.0.1", "--port", "0"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as server:
        try:
            for line in server.stdout:
                for kind, size in re.findall(r"(\w+) buffer size = +([\d.]+) MiB", line):
                    sizes[kind] += float(size) * MIB
                if "new slot" in line:
                    return sizes
        finally:
            server.kill()
    raise AssertionError(f"{command} did not load")


def check(source, output, *flags):
    fit = quantplan_json("run", source, *flags, "-o", output)["fit"]
    sizes = served(fit["command"])
    assert sizes["KV"] == pytest.approx(fit["kv_cache"], abs=0.011 * MIB)
    assert sizes["RS"] == pytest.approx(fit.get("recurrent_state", 0), abs=0.011 * MIB)
    assert 0.5 * fit["compute"] < sizes["compute"] + sizes["output"] <= fit["compute"]
    in_ram = fit.get("experts", 0)
    assert sizes["model"] - in_ram <= fit["weights"] + fit["tied_copy"] + 0.011 * MIB
    assert sum(sizes.values()) - in_ram <= fit["total"] <= fit["memory"] - fit["margin"]
    return fit


def generated(model_type, blocks, **settings):
    folder = tiny_llama(blocks, width=128)
    folder.config |= {"model_type": model_type, "max_position_embeddings": 8192, **settings}
    if "gemma" in model_type:
        folder.config |= {"head_dim": 32, "query_pre_attn_scalar": 32}
        del folder.tensors["lm_head.weight"]
        norms = {"pre_feedforward_layernorm": 128, "post_feedforward_layernorm": 128}
        if model_type == "gemma3_text":
            norms |= {"self_attn.q_norm": 32, "self_attn.k_norm": 32}
        for block in range(blocks):
            for name, width in norms.items():
                folder.tensors[f"model.layers.{block}.{name}.weight"] = noise(width)
    return folder


@pytest.mark.parametrize(
    ("model_type", "blocks", "settings", "flags"),
    [
        ("llama", 2, {}, "--context 3000"),
        ("llama", 2, {}, "--context 300 --cache-type f32"),
        ("mistral", 2, {"sliding_window": 128}, "--context 2048 --cache-type q4_0"),
        ("gemma2", 3, {"sliding_window": 300}, "--context 4000 --cache-type q8_0"),
        ("gemma3_text", 7, {"sliding_window": 1024}, "--context 8192"),
        ("gemma3_text", 4, {"sliding_window": 1024, "sliding_window_pattern": 3}, "--context 700"),
    ],
)
def test_generated_models(model_type, blocks, settings, flags, tmp_path):
    source = generated(model_type, blocks, **settings).write(tmp_path / "model")
    check(source, tmp_path / "a model.gguf", "--fit=1GiB", *flags.split())


@pytest.mark.parametrize(
    ("folder", "flags"),
    [
        (lambda: tiny_qwen35(4, 512, multi_token=True), "--context 3000 --cache-type q8_0"),
        (lambda: tiny_qwen35(2, 256, experts=True), "--context 600"),
        (lambda: tiny_gemma4(36, 64), "--context 1000"),
        (lambda: tiny_gemma4(2, 128, experts=True), "--context 2048 --cache-type q4_0"),
        (lambda: tiny_deepseek(3, 256), "--context 3000"),
    ],
    ids=["qwen35", "qwen35moe", "gemma4", "gemma4-experts", "deepseek2"],
)
def test_models_whose_blocks_differ(folder, flags, tmp_path):
    check(folder().write(tmp_path / "model"), tmp_path / "m.gguf", "--fit=1GiB", *flags.split())


def test_a_mixture_with_its_experts_in_system_memory(tmp_path):
    source, output = tiny_mixture(width=128).write(tmp_path / "model"), tmp_path / "m.gguf"
    fit = check(source, output, "--fit=1GiB", "--ram=300KiB", "--context=2048")
    flags = [*shlex.split(fit["command"])[1:3], "--cpu-moe", "-p", "a", "-n", 1, "--verbose"]
    log = llama("completion", *flags, "--threads", 1).stderr
    kept = set(re.findall(r"tensor (\S+) .*buffer type overridden", log))
    assert "--cpu-moe" in fit["command"] and len(kept) == 6
    assert sum(read_gguf(output).tensors[name].size for name in kept) == fit["experts"]


def test_a_real_model_fills_its_memory_and_answers(tmp_path):
    source, output = real_model("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "fit.gguf"
    fit = check(source, output, "--fit=460MiB", "--context=8192")
    assert fit["total"] > 0.995 * (fit["memory"] - fit["margin"])
    assert "Paris" in answer(output, "What is the capital of France?", 12)
    output.unlink()
