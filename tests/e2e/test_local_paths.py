"""No output says where a file lay on the user's machine."""

import json
import os
from pathlib import Path

import pytest

from support.batch import UP, noise
from support.files import read_gguf, write_gguf, write_imatrix, write_safetensors
from support.folders import tiny_llama
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

PRIVATE = "clients-of-ann"


@pytest.fixture
def home(tmp_path):
    (tmp_path / PRIVATE).mkdir()
    return tmp_path / PRIVATE


def assert_private_to_none(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    for path in files:
        names = os.listxattr(path) if hasattr(os, "listxattr") else []
        held = [path.read_bytes(), *(os.getxattr(path, name) for name in names)]
        assert not any(b"clients" in data.lower() for data in held), path


@pytest.mark.parametrize(
    "flags",
    [
        "--type=Q4_0 --method=imatrix --samples=1 --calibration={text} -o out/m.gguf",
        "--type=int4 --shards=2 -o out/m",
        "--type=nf4 -o out/m",
        "--format=awq -o out/m",
        "--format=mlx -o out/m",
        "--type=affine4 -o out/m.safetensors",
        "--type=fp8 --format=comfyui -o out/m.safetensors",
    ],
)
def test_no_format_names_the_users_folders(home, flags):
    folder = tiny_llama(1, width=128)
    folder.config |= {"_name_or_path": f"{home}/base", "extra": {"tower": f"{home}/clip"}}
    folder.files["tokenizer_config.json"] = {
        "name_or_path": f"runs/{PRIVATE}/checkpoint-5",
        "tokenizer_file": f"C:\\Users\\{PRIVATE}\\tokenizer.json",
    }
    generation = json.dumps({"_name_or_path": f"~/{PRIVATE}/base"})
    folder.files["generation_config.json"] = generation.encode("utf-8-sig")
    folder.files["preprocessor_config.json"] = {"cache_dir": f"../{PRIVATE}/my cache"}
    card = f"---\nbase_model: {home}/base\ndatasets: [{home}/train.jsonl]\n---\n"
    folder.files["README.md"] = card.encode()
    model = folder.write(home / "model")
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    factors = {f"{module}.lora_A.weight": noise(2, 128), f"{module}.lora_B.weight": noise(128, 2)}
    write_safetensors(home / "adapter_model.safetensors", factors)
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "base_model_name_or_path": str(model)}
    (home / "adapter_config.json").write_text(json.dumps(settings))
    flags += " --parents --lora={home}"
    notes = {
        "source": f"{home}/base model.ckpt",
        "command": f"train --data=/home/josé/{PRIVATE}/data.txt",
        "prompt": json.dumps({"1": {"inputs": {"ckpt": f"{home}/a.ckpt"}}}),
        "datasets": json.dumps({f"{home}/pictures": {"repeats": 2}}),
    }
    write_safetensors(model / "model.safetensors", folder.tensors, notes=notes)
    text = home / "text.txt"
    text.write_text(" ".join(map(str, range(300))))
    quantplan("run", model, *(flag.format(text=text, home=home) for flag in flags.split()))
    assert_private_to_none("out")


def test_what_only_looks_like_a_path_stays(home):
    kept = {
        "vision": {"_name_or_path": "someone/model"},
        "id2label": {"0": "/people/person/nationality"},
        "label2id": {"/people/person/nationality": 0},
        "additional_special_tokens": ["/think/deep"],
        "added_tokens_decoder": {"300": {"content": "/usr/bin"}},
        "chat_template": "Files are in /mnt/data/ and /tmp/work/x.",
        "see": "https://example.com/a/b and/or /think",
    }
    folder = tiny_llama(1)
    folder.files["tokenizer_config.json"] = kept | {
        "name_or_path": "runs/secret",
        "vocab_file": f"{home}/vocab.json",
        "auto_map": {"AutoTokenizer": [f"{home}--tokenization_x.Slow", "a/b--c.Fast"]},
    }
    quantplan("run", folder.write(home / "model"), "--type=int8", "-o", "out")
    assert json.loads(Path("out/tokenizer_config.json").read_text()) == kept | {
        "auto_map": {"AutoTokenizer": ["tokenization_x.Slow", "a/b--c.Fast"]}
    }


@pytest.mark.parametrize("preset", ["COPY", "Q4_0"])
def test_a_gguf_inherits_no_path_from_its_source_or_its_matrix(home, preset):
    keys = {
        "general.architecture": "llama",
        "general.name": f"{home}/tuned",
        "training.output": f"{home}/run",
        "general.source.url": "https://huggingface.co/someone/model",
        "quantize.imatrix.file": f"{home}/old.dat",
        "quantize.imatrix.dataset": f"{PRIVATE}/wiki.txt",
    }
    source = write_gguf(home / "m.gguf", keys, {UP: noise(4, 256)})
    importance = {UP: noise(256) ** 2}
    matrix = write_imatrix(home / "i.gguf", importance, dataset=f"{PRIVATE}/wiki.txt")
    flags = ["--imatrix", matrix] * (preset != "COPY")
    quantplan("llama-quantize", "--parents", *flags, source, "out/m.gguf", preset)
    assert_private_to_none("out")
    written = read_gguf(Path("out/m.gguf")).metadata
    assert written["general.name"] == "tuned" and written["quantize.imatrix.dataset"] == "wiki.txt"
    assert written["general.source.url"] == keys["general.source.url"]
