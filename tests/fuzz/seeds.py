"""Writes the seeds in tests/fuzz/corpus, from generated files and from quantplan's own results.

After `make check`: PYTHONPATH=tests python3 tests/fuzz/seeds.py [TARGET...]
"""

import gzip
import json
import os
import signal
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from support.batch import UP, gguf_model, noise
from support.descriptions import guides_example
from support.encoders import unigram_tokenizer, wordpiece_tokenizer
from support.faults import attempt
from support.files import Tensors, bf16, write_gguf, write_imatrix, write_safetensors
from support.folders import Folder, tiny_llama
from support.kinds import as_embedder, tekken_file, tiktoken_file
from support.programs import ROOT, quantplan, run
from support.published import to_gptq, to_modelopt

Seeds = Iterator[tuple[str, bytes]]

# As in fuzz_models.c.
BETWEEN_FILES = b"\n--next--\n"
FOLDER_FILES = """model.safetensors config.json model.safetensors.index.json other.safetensors
    tokenizer.json tokenizer_config.json tokenizer.model tekken.json qwen.tiktoken README.md
    modules.json 1_Pooling/config.json generation_config.json""".split()
CONVERSIONS = 8
DIGEST_BYTES = 16

ENTRENAR = """entrenar: "1.0"
name: tiny
version: 0.1.0
model: {source: llama, dtype: float16}
quantize:
  enabled: true
  bits: 4
  scheme: asymmetric
  granularity: per_group
  group_size: 64
  exclude: [lm_head]
  qat: {enabled: false, observer: histogram}
  calibration: {samples: 9, method: percentile, percentile: 99.9}
output: {dir: "out/{{ name }}-${version}"}
"""
OUMI = """base: &base {model_name: llama, torch_dtype_str: bfloat16}
model:
  <<: *base
method: awq_q4_0
output_path: out
awq_group_size: 64
calibration_samples: 16
"""
STATEMENTS = """{% macro m(a, b=1) -%} {{ a ~ b }}{%+ endmacro %}{# note #}
{% set ns = namespace(n=0) %}{% set c | trim %} {% raw %}{{{% endraw %}{% endset %}
{% for m in messages if m.role != 'tool' %}{% set ns.n = ns.n + loop.index0 %}
  {% if loop.first %}{% continue %}{% elif loop.nextitem is not defined %}{% break %}{% endif %}
  {% generation %}{{ m.content }}{{ loop.cycle(1, 2) }}{% endgeneration %}
{% else %}{{ raise_exception('none') }}{% endfor %}
{% for k, v in tools[0].items() %}{% filter upper %}{{ m(k, b=v) }}{% endfilter %}{% endfor %}
"""
EXPRESSIONS = [
    "1 + 2 * -3 // 4 % 5 ** 2 / 1.5e3, 1 < 2 <= 3 or not [] and 'a' in odd, (1,) * 2 + (none,)",
    "odd[1:-1:2], odd[-1], odd.split('é', 1), odd.rsplit('\\n'), odd.strip('\\x00'), odd.title()",
    "odd.find('é', 1, 9), odd.rpartition('a'), odd.splitlines(), odd.endswith(('a',))",
    "odd.count('a')",
    "'{} {a}'.format(1, a=2), '%s %d' % (odd, 1), odd.replace('a', 'b'), odd.removeprefix('渡')",
    "tools | tojson(indent=2, sort_keys=true, ensure_ascii=true) | indent(1) | safe + '<' | e",
    "messages | selectattr('role', 'eq', 'user') | map(attribute='content') | map('title') | join",
    "messages | sort(attribute='role') | reverse | first | dictsort | unique | list | length",
    "range(1, 9, 2) | reject('odd') | sum | float | round(1) | int | abs | default(1) is number",
    "dict(a=1).get('a'), [1, 2].index(2), {1: 2} | items | max, strftime_now('%d %b %Y')",
]


def field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2, len(data)]) + data


def sentencepiece_model() -> bytes:
    pieces = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<0x41>", 6), ("▁a", 1), ("▁▁", 4)]
    model = b"".join(
        field(1, field(1, text.encode()) + struct.pack("<BfBB", 0x15, -rank, 0x18, kind))
        for rank, (text, kind) in enumerate(pieces)
    )
    return model + field(2, b"\x18\x02") + field(3, field(2, b"map") + b"\x18\x01")


def smallest_llama() -> Folder:
    folder = tiny_llama(blocks=1, width=8, rows=8)
    folder.config |= {"bos_token_id": 1, "eos_token_id": 2, "rope_theta": 1e4}
    folder.tensors = {name: bf16(np.asarray(values)) for name, values in folder.tensors.items()}
    tokenizer = folder.files["tokenizer.json"]
    tokenizer["added_tokens"][0]["id"] = 4
    tokenizer["model"] |= {"vocab": {"h": 0, "e": 1, "he": 2, "Ġ": 3}, "merges": [["h", "e"]]}
    folder.files["tokenizer_config.json"] = {"eos_token": "he", "chat_template": "{{ a }}"}
    folder.files["generation_config.json"] = {"eos_token_id": [2, 4]}
    return folder


def bundle(folder: str, conversion: int) -> bytes:
    """Padded with an empty JSON object's spaces, since the length chooses the conversion."""
    paths = [Path(folder, name) for name in FOLDER_FILES]
    files = [path.read_bytes() if path.exists() else b"" for path in paths]
    data = BETWEEN_FILES.join(files) + (b"" if files[-1] else b"{}")
    return data + b" " * ((conversion - len(data)) % CONVERSIONS)


def gguf() -> Seeds:
    quantplan("run", smallest_llama().write(Path("llama")), "--type", "F16", "-o", "llama.gguf")
    numbers = {f"a.{kind}": np.dtype(kind).type(1) for kind in ["i1", "u2", "i8", "f8", "?"]}
    metadata = {"general.architecture": "llama", "general.alignment": 8, "list": ["a", ""]}
    tensors: Tensors = {
        UP: bf16(noise(2, 256)),
        "empty": noise(0, 4),
        "ids": np.arange(4, dtype="<i4"),
    }
    write_gguf(Path("plain.gguf"), metadata | numbers | {"split.count": 1}, tensors)
    quantplan("run", "plain.gguf", "--type", "Q4_K_S", "-o", "quantized.gguf")
    for name in ["llama", "plain", "quantized"]:
        data = Path(f"{name}.gguf").read_bytes()
        yield name, data + bytes(-len(data) % CONVERSIONS)


def safetensors() -> Seeds:
    folder = smallest_llama()
    folder.write(Path("bpe"))
    yield "bpe", bundle("bpe", 0)
    folder.files = {"tokenizer.model": sentencepiece_model()}
    folder.write(Path("pieces"))
    yield "pieces", bundle("pieces", 3)
    ranked = [b"h", b"e", b"he"]
    folder.files = {"tekken.json": tekken_file(ranked, 7, 4)}
    folder.write(Path("tekken"))
    yield "tekken", bundle("tekken", 3)
    folder.files = {"qwen.tiktoken": tiktoken_file(ranked)}
    folder.write(Path("tiktoken"))
    yield "tiktoken", bundle("tiktoken", 3)
    unigram = unigram_tokenizer(["<pad>", "</s>", "<unk>"])
    unigram["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAAAA"}
    wordpiece = wordpiece_tokenizer()
    del unigram["model"]["vocab"][8:]
    wordpiece["model"]["vocab"] = dict(list(wordpiece["model"]["vocab"].items())[:8])
    for name, tokenizer in {"unigram": unigram, "wordpiece": wordpiece}.items():
        folder.files = {"tokenizer.json": tokenizer}
        folder.write(Path(name))
        yield name, bundle(name, 3)
    folder = as_embedder(smallest_llama(), pooling_mode_lasttoken=True)
    folder.files["README.md"] = b"---\nlicense: mit\nlanguage: [en]\nbase_model:\n- a/b\n---\n"
    folder.write(Path("embedder"))
    yield "embedder", bundle("embedder", 3)

    name = "model.layers.0.mlp.up_proj.weight"
    Folder({"model_type": "llama"}, {name: bf16(noise(8, 64))}).write(Path("layer"))
    for number, (target, type_name) in enumerate(
        [
            ("safetensors", "int4"),
            ("compressed-tensors", "int4"),
            ("compressed-tensors", "fp8"),
            ("awq", "int4"),
            ("bitsandbytes", "nf4"),
            ("mlx", "affine4"),
        ]
    ):
        result = f"{target}-{type_name}"
        quantplan("run", "layer", "--format", target, "--type", type_name, "-o", f"{result}/")
        yield result, bundle(result, number + 1)

    for method in ("gptq", "modelopt", "mxfp4"):
        folder = Folder({"model_type": "llama"}, {name: noise(8, 64)})
        if method == "gptq":
            to_gptq(folder, desc_act=True)
        elif method == "modelopt":
            to_modelopt(folder).config["quantization_config"] = {"quant_algo": "NVFP4"}
        else:
            folder.config["quantization_config"] = {"quant_method": method}
            folder.tensors = {"a_blocks": np.full((2, 3, 1, 16), 0x29, np.uint8)}
            folder.tensors["a_scales"] = np.full((2, 3, 1), 126, np.uint8)
        folder.write(Path(method))
        yield method, bundle(method, 1)

    Path("comfyui").mkdir()
    source = write_safetensors(Path("unet.safetensors"), {"blocks.0.a.weight": noise(2, 256)})
    flags = ["--format", "comfyui", "--set", "blocks=int8_convrot"]
    quantplan("run", source, *flags, "-o", "comfyui/model.safetensors")
    yield "comfyui", bundle("comfyui", 7)

    write_safetensors(Path("layer/other.safetensors"), {"scale": noise(1), "b.bias": noise(2)})
    places = {name: "model.safetensors", "scale": "./other.safetensors"}
    index = {"metadata": {"total_size": 1}, "weight_map": places}
    Path("layer/model.safetensors.index.json").write_text(json.dumps(index))
    yield "index", bundle("layer", 1)
    places[name] = "../outside.safetensors"
    Path("layer/model.safetensors.index.json").write_text(json.dumps(index))
    yield "outside", bundle("layer", 1)


def imatrix() -> Seeds:
    importance = {UP: noise(6) ** 2, "experts": noise(3, 2) ** 2}
    yield "gguf", write_imatrix(Path("i"), importance).read_bytes()
    yield "legacy", write_imatrix(Path("i"), importance, "legacy").read_bytes()


def sentencepiece() -> Seeds:
    yield "pieces", sentencepiece_model()


def manifest() -> Seeds:
    for name in ["manifest-1", "manifest-1-scaled", "manifest-1-fit"]:
        yield name, (ROOT / f"tests/formats/{name}.yaml").read_bytes()
    yield "entrenar", ENTRENAR.encode()
    yield "oumi", OUMI.encode()
    yield "exported", quantplan("plan", "demo", "--type=int4", "--export=oumi").stdout.encode()


def pattern() -> Seeds:
    names = "\nmodel.layers.12.mlp.up_proj.weight\nblk.3.attn_q.weight"
    yield "glob", ("layers.[0-3,12].*_proj" + names).encode()
    yield "regex", (r"re:^blk\.(\d+)\.attn_[qk]" + names).encode()


def caches() -> Seeds:
    """Each starts with its kind, as in fuzz_caches.c, and whether a digest is to follow it."""
    folder = tiny_llama(blocks=1).write(Path("runs"))
    run(ROOT / "tests/support/preview_errors", folder, "Q4_0")
    flags = ["--type=Q4_0", "--calibration=self", "--samples=1"]
    quantplan("plan", folder, *flags, "--bpw=12")
    quantplan("run", folder, *flags, "--method=awq", "-o", "awq.gguf")
    for kind, name in enumerate(["figures", "sensitivity", "text", "searches"]):
        path = min(Path("cache/quantplan", name).iterdir())
        yield name, bytes([kind, 1]) + path.read_bytes()[:-DIGEST_BYTES]
    file = {"size": 5, "blob_id": "a" * 40, "lfs_sha256": "b" * 64}
    listing = {"format_version": 1, "files": {"unet/model.safetensors": file}}
    yield "listing", bytes([4, 0]) + json.dumps(listing).encode()
    yield "revision", bytes([5, 0]) + b"c" * 40 + b"\n"


def journal() -> Seeds:
    source = gguf_model({f"blk.{i}.ffn_up.weight": noise(1024, 256) for i in range(4)})
    command = ["run", source, "--measure", "--threads=1", "-o", "out.gguf"]
    attempt(*command, calls="pwrite", at=7, signal=int(signal.SIGTERM))
    yield "stopped", Path("out.gguf.partial/quantplan.journal").read_bytes()


def jinja() -> Seeds:
    yield "statements", STATEMENTS.encode()
    for number, expression in enumerate(EXPRESSIONS):
        yield f"expression-{number}", f"{{{{ {expression} }}}}".encode()


def dataset() -> Seeds:
    """Each starts with its name and template, as in fuzz_datasets.c."""
    call = {"function": {"name": "f", "arguments": '{"a": 1}'}}
    parts = [{"type": "thinking", "thinking": "a"}, {"type": "tool_use", "input": {}}]
    chat = [
        {"role": "system", "content": [{"type": "text", "text": "é"}]},
        {"role": "user", "content": [{"type": "tool_result", "content": {"a": 1.5}}]},
        {"role": "assistant", "content": parts, "tool_calls": [call], "reasoning": "b"},
        {"from": "function_call", "value": '[{"name": "f"}]'},
    ]
    records = [
        {"text": "a\0"},
        {"messages": chat, "tools": '["{}"]', "chosen": chat[0]},
        {"instruction": "a", "input": "b", "output": 1, "history": [["c", "d"]], "system": "e"},
        {"prompt": chat[:1], "chosen": chat[2:]},
        None,
    ]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    yield "lines", b"\1" + lines.encode()
    yield "gzip", b"\0" + gzip.compress(lines.encode(), mtime=0)
    yield "wrapped", b"\3" + json.dumps({"version": 1, "data": records, "texts": ["a"]}).encode()
    yield "array", b"\2" + json.dumps([*records, "a", chat]).encode("utf-16")
    yield "csv", b'\4title\n\nid;Text\n1;"a;\r\n""b"""\n;\n2;c\n'
    yield "tsv", b'\1prompt\tcompletion\n"a" b\tc\n'


# Sizes that make any family small, by the keys that have each.
SMALL_SIZES = {
    1: """n_group topk_group n_groups first_k_dense_replace num_dense_layers mamba_n_groups
        n_shared_experts""",
    2: """num_key_value_heads num_experts_per_tok linear_num_key_heads index_n_heads index_kpool
        sliding_window_pattern full_attention_interval top_k_experts heads_per_ngram
        num_layers o_groups""",
    4: """num_hidden_layers n_layer num_attention_heads n_head num_heads num_local_experts
        num_experts n_routed_experts linear_num_value_heads linear_num_heads sliding_window
        index_topk mamba_num_heads""",
    8: """head_dim global_head_dim d_kv linear_key_head_dim linear_value_head_dim linear_head_dim
        qk_nope_head_dim qk_rope_head_dim v_head_dim index_head_dim mamba_d_state ssm_state_size
        mamba_head_dim mamba_n_heads hidden_size_per_layer_input query_pre_attn_scalar
        hc_lowrank""",
    32: """hidden_size n_embd d_model intermediate_size moe_intermediate_size d_ff kv_lora_rank
        q_lora_rank shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp
        moe_shared_expert_intermediate_size o_lora_rank mlp_size routed_expert_hidden_size""",
    420: "vocab_size vocab_size_per_layer_input",
    512: "max_position_embeddings n_positions",
}
HYBRID = {"layer_types": ["linear_attention", "full_attention"] * 2}
# Between them these have every layer. Each has settings of its own.
FAMILIES: dict[str, dict[str, object]] = {
    family: {}
    for family in """deepseek_v3 gemma4_text gpt2 gpt_neox gpt_oss llama llama4_text modernbert
        qwen3_5_moe_text qwen3_next""".split()
}
FAMILIES |= {
    "deepseek_v4": dict(num_key_value_heads=1, head_dim=32, index_head_dim=64, num_hash_layers=1)
    | dict(compress_ratios=[0, 4, 128, 0]),
    "glm5_next_text": dict(HYBRID, qk_rope_head_dim=0, index_head_dim=64),
    "glm_moe_dsa": dict(index_head_dim=64),
    "granitemoehybrid": dict(HYBRID),
    "kimi_k3": dict(HYBRID, attn_res_block_size=2, activation_situ_beta=2),
    "lfm2_moe": dict(layer_types=["conv", "full_attention"] * 2),
    "nemotron_h": dict(layer_types=["linear_attention", "full_attention", "moe", "moe"]),
    "qwen4_exp_text": dict(HYBRID, indexer_n_heads=2, indexer_kv_heads=1, indexer_head_dim=8)
    | dict(indexer_budget=4, indexer_compress_ratio=2, output_gate_type="sigmoid"),
}


def description() -> Seeds:
    small = {key: size for size, keys in SMALL_SIZES.items() for key in keys.split()}
    small |= {f"{token}_token_id": 1 for token in ("bos", "eos", "pad")}
    for family, settings in FAMILIES.items():
        # Only a new architecture may change its runtime.
        own = {"extends": f"architectures/{family}.json", "architecture": "new", "variants": None}
        text = json.dumps(own | {"defaults": small | settings})
        yield family, text.encode() + BETWEEN_FILES
    example = json.loads(guides_example())
    yield "guide", json.dumps(example | {"defaults": small}).encode()


def main() -> None:
    models = [gguf, safetensors, imatrix, sentencepiece]
    for target in [*models, manifest, pattern, caches, journal, jinja, dataset, description]:
        if sys.argv[1:] and target.__name__ not in sys.argv[1:]:
            continue
        corpus = ROOT / "tests/fuzz/corpus" / target.__name__
        corpus.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            os.environ |= {"XDG_CACHE_HOME": f"{scratch}/cache", "HF_HUB_OFFLINE": "1"}
            for name, data in target():
                (corpus / f"seed-{name}").write_bytes(data)


if __name__ == "__main__":
    main()
