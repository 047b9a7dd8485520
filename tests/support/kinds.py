"""Makes small folders into other kinds of model, and gives them other kinds of tokenizer."""

import base64
import json
from typing import Any

import numpy as np

from support.folders import END_ID, Folder, tiny_llama
from support.programs import ROOT

HEAD, EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
# Every byte, and then words that can be cut in more ways than one.
RANKED = [bytes([byte]) for byte in range(256)] + [b"he", b" t", b"th", b" the", b"\xc3\xa9", b"12"]


def tiny_qwen3(rows: int = 272) -> Folder:
    folder = tiny_llama(rows=rows)
    folder.config |= {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "head_dim": 8}
    for name in (f"{block}.self_attn.{side}_norm" for block in range(2) for side in "qk"):
        folder.tensors[f"model.layers.{name}.weight"] = np.ones(8, "<f4")
    return folder


def add_tokens(folder: Folder, *texts: str) -> list[int]:
    """Returns their ids. Those in angle brackets are special."""
    added = folder.files["tokenizer.json"]["added_tokens"]
    ids = [END_ID + len(added) + index for index in range(len(texts))]
    like = added[0]
    for number, text in zip(ids, texts, strict=True):
        added.append(like | {"id": number, "content": text, "special": text.startswith("<")})
    return ids


def frame(folder: Folder, *items: str) -> dict[str, Any]:
    """A post-processor that puts added tokens around the text, which is the item "A"."""
    ids = {t["content"]: t["id"] for t in folder.files["tokenizer.json"]["added_tokens"]}
    single = [
        {"Sequence" if item == "A" else "SpecialToken": {"id": item, "type_id": 0}}
        for item in items
    ]
    special = {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in items if t != "A"}
    return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": special}


def add_modules(folder: Folder, **modules: dict[str, Any] | None) -> Folder:
    """sentence-transformers' modules after the model, by class, each with its config or None."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (name, config) in enumerate(modules.items(), 1):
        listed.append({"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"})
        if config is not None:
            folder.files[f"{index}_{name}/config.json"] = config
    folder.files["modules.json"] = listed
    return folder


def as_embedder(folder: Folder, **pooling: Any) -> Folder:
    del folder.tensors[HEAD]
    folder.tensors = {name.removeprefix("model."): t for name, t in folder.tensors.items()}
    return add_modules(folder, Pooling=pooling, Normalize=None)


def as_classifier(folder: Folder, *labels: str) -> Folder:
    del folder.tensors[HEAD]
    shape = len(labels), folder.config["hidden_size"]
    folder.tensors["score.weight"] = np.random.default_rng(2).normal(0, 2, shape).astype("<f4")
    folder.config["architectures"] = ["Qwen3ForSequenceClassification"]
    folder.config["id2label"] = dict(enumerate(labels))
    return folder


def split_pattern(pre_tokenizer: str) -> str:
    known = json.loads((ROOT / "data" / "pre_tokenizers.json").read_text())["recognised"]
    return str(known[pre_tokenizer]["steps"][0].removeprefix("Split "))


def tiktoken_file(tokens: list[bytes]) -> bytes:
    return b"".join(b"%s %d\n" % (base64.b64encode(t), rank) for rank, t in enumerate(tokens))


def tekken_file(tokens: list[bytes], size: int, specials: int) -> dict[str, Any]:
    config = {"default_vocab_size": size, "default_num_special_tokens": specials}
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
        for rank, token in enumerate(tokens)
    ]
    return {"config": {"pattern": split_pattern("tekken"), **config}, "vocab": vocab}
