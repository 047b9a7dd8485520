"""Models whose blocks differ in kind: Qwen3.5 and Gemma 4."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, refusal
from support.files import read_gguf, read_safetensors, write_gguf
from support.folders import convert
from support.hybrids import tiny_gemma4, tiny_qwen35
from support.programs import quantplan, quantplan_json
from support.runtime import importance, runtime_logits

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MODEL = Path("m")
IDS = np.arange(40)[None] + 60
FOLDERS = {
    "qwen35": lambda: tiny_qwen35(multi_token=True),
    "qwen35moe": lambda: tiny_qwen35(experts=True),
    "gemma4": tiny_gemma4,
    "gemma4-experts": lambda: tiny_gemma4(2, experts=True),
}


def rewritten(folder, change):
    """The folder's GGUF, once `change` has had its metadata and its arrays."""
    convert(folder.write(MODEL), Path("m.gguf"))
    gguf = read_gguf(Path("m.gguf"))
    metadata = {
        key: np.array(value, np.int32) if key.endswith("token_type") else value
        for key, value in gguf.metadata.items()
        if not key.endswith("dimension_sections")
    }
    if "gemma4.attention.sliding_window_pattern" in metadata:
        metadata["gemma4.attention.sliding_window_pattern"] = 2
    tensors = {name: tensor.array() for name, tensor in gguf.tensors.items()}
    change(metadata, tensors)
    return write_gguf(Path("other.gguf"), metadata, tensors)


def test_small_recurrent_tensors_stay_float():
    plan = quantplan_json("plan", tiny_qwen35().write(MODEL), "--type=Q8_0")
    types = {n.partition("linear_attn.")[2]: t for n, t in by_name(plan, "type").items()}
    small = "A_log dt_bias conv1d.weight norm.weight in_proj_a.weight in_proj_b.weight".split()
    assert {types[name] for name in small} == {"F32"}
    assert {types[f"{name}.weight"] for name in ("in_proj_qkv", "in_proj_z", "out_proj")} == {
        "Q8_0"
    }


@pytest.mark.parametrize("name", FOLDERS)
def test_sensitivity_predicts_the_divergence(name):
    source = FOLDERS[name]().write(MODEL)
    Path("text").write_text("".join(np.random.default_rng(0).choice(list("the quick fox,"), 4000)))
    flags = ("--method=imatrix", "--calibration=text", "--samples=2")
    plan = quantplan_json("run", source, "--bpw=7", *flags, "-o", "q.gguf")
    assert plan["costs"] == "sensitivity"
    measured = quantplan_json("compare", source, "q.gguf", "--text=text")["kld"]
    assert 0.4 < plan["predicted_kld"] / measured < 2.5


def test_experts_that_llama_cpps_converter_fused_are_calibrated_alike():
    def fuse(_, tensors):
        for block in range(2):
            halves = [tensors.pop(f"blk.{block}.ffn_{half}_exps.weight") for half in ("gate", "up")]
            tensors[f"blk.{block}.ffn_gate_up_exps.weight"] = np.concatenate(halves, axis=1)

    sources = rewritten(FOLDERS["gemma4-experts"](), fuse), Path("m.gguf")
    matrices, logits = [], []
    for source in sources:
        quantplan("calibrate", source, "--samples=1", "-o", "i.gguf", "--force")
        matrices.append(importance(Path("i.gguf")))
        flags = ("--type=Q4_0", "--method=gptq", "--samples=1", "--force")
        quantplan("run", source, *flags, "-o", "q.gguf")
        logits.append(runtime_logits(Path("q.gguf"), IDS))
    fused, apart = matrices
    assert np.array_equal(fused["blk.1.ffn_gate_up_exps.weight"], apart["blk.1.ffn_up_exps.weight"])
    assert np.array_equal(*logits)


def test_keys_that_a_sharing_block_stores_are_not_used():
    def add_keys(_, tensors):
        assert "blk.2.attn_k.weight" not in tensors
        for name in ("attn_k", "attn_v", "attn_k_norm"):
            tensors[f"blk.2.{name}.weight"] = tensors[f"blk.0.{name}.weight"] + 1

    source = rewritten(tiny_gemma4(), add_keys)
    assert np.array_equal(runtime_logits(source, IDS), runtime_logits(MODEL, IDS))


def test_such_keys_get_the_static_scale_of_their_queries():
    flags = ("--type=fp8", "--activations=static", "--samples=1")
    quantplan("run", tiny_gemma4().write(MODEL), *flags, "-o", "q")
    written = read_safetensors(Path("q/model.safetensors"))
    scales = [
        written[f"model.layers.3.self_attn.{part}_proj.input_scale"].array() for part in "qkv"
    ]
    assert scales[0] > 0 and scales[0] == scales[1] == scales[2]


def test_only_blocks_with_keys_of_their_own_count_for_the_cache():
    flags = ("--fit=1GiB", "--context=2048")
    fit = quantplan_json("plan", tiny_qwen35(4, multi_token=True).write(MODEL), *flags)["fit"]
    assert fit["kv_cache"] == 2 * 2048 * 2 * 32 * 2
    assert fit["recurrent_state"] == 2 * (4 * 16 * 16 + 3 * 128) * 4
    assert "--ctx-checkpoints 0" in fit["command"]
    report = quantplan("plan", MODEL, *flags).stdout
    assert "for 2 of 4 blocks" in report and "state of the recurrent blocks" in report
    fit = quantplan_json("plan", tiny_gemma4(6).write(MODEL), *flags)["fit"]
    assert fit["kv_cache"] == 2 * (768 * 32 + 2048 * 64) * 2 * 2 and "recurrent_state" not in fit


def test_the_command_for_an_mmproj_file_survives_a_shell():
    folder, path = tiny_gemma4(), Path("it's a $model")
    folder.config = {"model_type": "gemma4", "text_config": folder.config}
    folder.tensors = {
        n.replace("model.", "model.language_model."): t for n, t in folder.tensors.items()
    }
    for tower in ("vision_tower", "audio_tower"):
        folder.tensors[f"model.{tower}.a.weight"] = np.ones((4, 4), "<f4")
    warning = convert(folder.write(path), Path("m.gguf"))["projector-left-out"]
    assert "2 vision and audio tensors" in warning
    command = shlex.split(warning[warning.index("python3") :])
    assert command == ["python3", "convert_hf_to_gguf.py", "--mmproj", str(path.absolute())]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("qwen35", dict(layer_types=["full_attention", "linear_attention"]), "at a fixed period"),
        ("qwen35", dict(layer_types=["mamba", 3]), "full_attention or linear_attention"),
        ("qwen35", dict(linear_value_head_dim=8), "takes it to be linear_key_head_dim"),
        ("qwen35", dict(linear_num_key_heads=3), "must divide linear_num_value_heads"),
        ("qwen35", dict(mtp_num_hidden_layers=2), "one block only"),
        ("qwen35", dict(num_hidden_layers=10**9), "at most 512 blocks"),
        ("qwen35", dict(rope_parameters=dict(mrope_section=[1, 2])), "three whole numbers"),
        ("gemma4", dict(num_kv_shared_layers=1), "full_attention just before the shared"),
        ("gemma4", dict(num_kv_shared_layers=4), "keys of their own"),
        ("gemma4", dict(per_layer_config={"9": {}}), "numbers of layers"),
        ("gemma4", dict(per_layer_config={"1": dict(head_dim=64)}), "gives them all the same"),
        ("gemma4", dict(per_layer_config={"1": dict(rms_norm_eps=1)}), "the same rms_norm_eps"),
        ("gemma4", dict(use_bidirectional_attention="all"), "causally"),
        ("gemma4", dict(enable_moe_block=True), "num_experts is not set"),
    ],
)
def test_settings_that_llama_cpp_cannot_follow_are_refused(name, settings, words):
    folder = FOLDERS[name]()
    folder.config |= settings
    refusal = quantplan("plan", folder.write(MODEL), "--type=Q8_0", status=1).stderr
    assert "config.json" in refusal and words in refusal


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("qwen35", "ssm.conv_kernel", 0, "ssm.conv_kernel is 0"),
        ("qwen35", "ssm.group_count", 3, "cannot share 3 keys"),
        ("qwen35", "nextn_predict_layers", 9, "attn_qkv.weight is missing"),
        ("gemma4", "attention.sliding_window", 0, "its sliding window is 0"),
        ("gemma4", "attention.shared_kv_layers", 4, "attn_k.weight is missing"),
        ("gemma4", "rope.dimension_count_swa", 64, "not from 2 to 32"),
    ],
)
def test_a_gguf_with_unsound_settings_is_not_run(name, key, value, words):
    source = rewritten(
        FOLDERS[name](), lambda metadata, _: metadata.update({f"{name}.{key}": value})
    )
    assert words in quantplan("calibrate", source, "-o", "i.gguf", status=1).stderr
    quantplan("plan", source, "--fit=1GiB")


def with_shared_keys():
    model = tiny_gemma4(8, experts=True).write(MODEL)
    return model, "--override-kv=gemma4.attention.shared_kv_layers=int:2"


@pytest.mark.parametrize(
    ("plan", "blocks", "words"),
    [
        (lambda: [tiny_qwen35(4).write(MODEL)], "1", "would mistake block 2"),
        (lambda: [tiny_qwen35(multi_token=True).write(MODEL)], "0,1", "would leave none"),
        (lambda: [tiny_gemma4().write(MODEL)], "0", "columns for every block"),
        (with_shared_keys, "4", "block 6 would attend"),
        (with_shared_keys, "7", "block 5 would attend"),
    ],
)
def test_pruning_that_llama_cpp_could_not_run_is_refused(plan, blocks, words):
    assert words in refusal("plan", *plan(), "--prune-layers", blocks)


def test_pruning_before_the_shared_keys_is_allowed():
    assert quantplan_json("plan", *with_shared_keys(), "--prune-layers=0,1")["bytes"] > 0


@pytest.mark.parametrize(("blocks", "shifts"), [("1", True), ("0,1", False), ("3", False)])
def test_pruning_is_refused_where_it_shifts_sliding_windows(blocks, shifts):
    keys = {"general.architecture": "gemma2", "gemma2.attention.sliding_window": np.uint32(8)}
    tensors = {f"blk.{block}.ffn_up.weight": np.ones((2, 32), "<f4") for block in range(4)}
    source = write_gguf(Path("m.gguf"), keys, tensors)
    result = quantplan("plan", source, "--type=Q8_0", "--prune-layers", blocks, status=int(shifts))
    assert ("would mistake block 2" in result.stderr) == shifts
