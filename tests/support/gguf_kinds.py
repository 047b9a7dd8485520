"""Small sources for a GGUF of each kind of model, in the current folder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from support.batch import noise
from support.files import Gguf, Tensors, write_gguf
from support.folders import Folder, converted, tiny_llama

SOURCE = Path("source.gguf")
WIDTH = 64
CHAT_TEMPLATE = "{% for message in messages %}Question: {{ message.content }} {% endfor %}Answer:"
MEAN_POOLING, LAST_POOLING, RANK_POOLING = 1, 3, 4


def gguf_of(folder: Folder) -> Gguf:
    return converted(folder.write(Path("model")))[0]


def variant(
    gguf: Gguf, metadata: Mapping[str, Any], tensors: Tensors | None = None, architecture: str = ""
) -> Path:
    """With more keys and tensors, and perhaps under another architecture's name."""
    own = gguf.metadata["general.architecture"]
    architecture = architecture or own
    keys = {}
    for key, value in gguf.metadata.items():
        value_type = gguf.value_types[key].removesuffix("[]")
        typed = value if value_type == "string" else np.array(value, value_type)[()]
        keys[key.replace(f"{own}.", f"{architecture}.")] = typed
    keys |= {"general.architecture": architecture, **metadata}
    return write_gguf(SOURCE, keys, {**gguf.tensors, **(tensors or {})})


def llama_gguf() -> Gguf:
    return gguf_of(tiny_llama(blocks=1, width=WIDTH))


def qwen3_folder() -> Folder:
    folder = tiny_llama(blocks=1, width=WIDTH)
    folder.config |= {"model_type": "qwen3", "head_dim": WIDTH // 4}
    for role in "qk":
        folder.tensors[f"model.layers.0.self_attn.{role}_norm.weight"] = noise(WIDTH // 4)
    return folder


def qwen3_gguf() -> Gguf:
    return gguf_of(qwen3_folder())


def qwen3_classifier() -> Path:
    folder = qwen3_folder()
    folder.config["architectures"] = ["Qwen3ForSequenceClassification"]
    folder.config["id2label"] = {str(i): f"label{i}" for i in range(3)}
    del folder.tensors["lm_head.weight"]
    folder.tensors["score.weight"] = noise(3, WIDTH)
    return folder.write(Path("model"))


def bert(pooling: int | None = None, labels: int = 0) -> Path:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "▁hello", "▁world"]
    settings = {"block_count": 1, "context_length": 512, "embedding_length": WIDTH}
    settings |= {"feed_forward_length": WIDTH, "attention.head_count": 2}
    metadata: dict[str, Any] = {f"bert.{key}": value for key, value in settings.items()}
    metadata |= {"general.architecture": "bert", "bert.attention.causal": False}
    metadata |= {"bert.attention.layer_norm_epsilon": 1e-12}
    vocabulary = {"model": "bert", "tokens": words, "token_type": np.array([3] * 4 + [1] * 2, "i4")}
    special = {"padding": 0, "unknown": 1, "bos": 2, "seperator": 3, "eos": 3, "mask": 1}
    for key, value in {**vocabulary, "token_type_count": 2}.items():
        metadata[f"tokenizer.ggml.{key}"] = value
    metadata |= {f"tokenizer.ggml.{role}_token_id": token for role, token in special.items()}
    if pooling:
        metadata["bert.pooling_type"] = pooling

    rows = {"token_embd": len(words), "token_types": 2, "position_embd": 512}
    tensors = {f"{name}.weight": noise(count, WIDTH) for name, count in rows.items()}
    roles = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"]
    outputs = {f"blk.0.{role}": WIDTH for role in roles}
    if labels:
        outputs |= {"cls": WIDTH, "cls.output": labels}
        metadata["bert.classifier.output_labels"] = [f"label{i}" for i in range(labels)]
    for seed, (name, count) in enumerate(outputs.items()):
        tensors[f"{name}.weight"] = noise(count, WIDTH, seed=seed) / np.float32(8)
        tensors[f"{name}.bias"] = noise(count)
    for norm in "token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm":
        tensors |= {f"{norm}.weight": noise(WIDTH), f"{norm}.bias": noise(WIDTH)}
    return write_gguf(SOURCE, metadata, tensors)


def qwen3_reranker() -> Path:
    metadata = {
        "qwen3.pooling_type": RANK_POOLING,
        "qwen3.classifier.output_labels": ["yes", "no"],
        "tokenizer.chat_template.rerank": "{query} {document}",
    }
    return variant(qwen3_gguf(), metadata, {"cls.output.weight": noise(2, WIDTH)})


KINDS: dict[str, Callable[[], Path]] = {
    "base": lambda: variant(llama_gguf(), {}),
    "chat": lambda: variant(llama_gguf(), {"tokenizer.chat_template": CHAT_TEMPLATE}),
    "llama embedding": lambda: variant(llama_gguf(), {"llama.pooling_type": MEAN_POOLING}),
    "qwen3 embedding": lambda: variant(
        qwen3_gguf(), {"qwen3.pooling_type": LAST_POOLING, "tokenizer.chat_template": CHAT_TEMPLATE}
    ),
    "bert embedding": lambda: bert(MEAN_POOLING),
    "encoder": bert,
    "bert reranker": lambda: bert(labels=1),
    "qwen3 reranker": qwen3_reranker,
    "classifier": lambda: bert(labels=3),
    "qwen3 classifier": qwen3_classifier,
}
