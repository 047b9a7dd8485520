"""Small encoders' tokenizers and folders, which need only numpy."""

import string
from typing import Any

import numpy as np

from support.folders import Folder

SPACE = "\u2581"
WORDS = ["the", "and", "of", "box", "with", "rest"]


def _added(tokens: list[str]) -> list[dict[str, Any]]:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return [dict(id=i, content=text, special=True, **flags) for i, text in enumerate(tokens)]


def wordpiece_tokens() -> list[str]:
    letters = string.ascii_lowercase + string.digits
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return [*special, *string.punctuation, *letters, *(f"##{c}" for c in letters), *WORDS, "##ing"]


def wordpiece_tokenizer(lowercase: bool = True) -> dict[str, Any]:
    tokens = wordpiece_tokens()
    normalizer = dict(clean_text=True, handle_chinese_chars=True, strip_accents=None)
    model = dict(unk_token="[UNK]", continuing_subword_prefix="##", max_input_chars_per_word=100)
    return {
        "added_tokens": _added(tokens[:5]),
        "normalizer": {"type": "BertNormalizer", "lowercase": lowercase, **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {"type": "WordPiece", "vocab": {t: i for i, t in enumerate(tokens)}, **model},
    }


def unigram_tokenizer(special: list[str]) -> dict[str, Any]:
    """A text ends with </s>, and starts with <s> if that is among the special tokens."""
    pieces = [SPACE, *(SPACE + word for word in WORDS), *string.printable[:94]]
    vocab = [[text, 0.0] for text in special] + [[p, -3 - i / 64] for i, p in enumerate(pieces)]
    ends = [text for text in ("<s>", "</s>") if text in special]
    *start, end = ({"SpecialToken": {"id": text, "type_id": 0}} for text in ends)
    first, second = ({"Sequence": {"id": text, "type_id": 0}} for text in "AB")
    metaspace = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always"}
    steps = [{"type": "WhitespaceSplit"}, metaspace]
    return {
        "added_tokens": _added(special),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [*start, first, end],
            "pair": [*start, first, *[end] * len(ends), second, end],
            "special_tokens": {t: dict(id=t, ids=[special.index(t)], tokens=[t]) for t in ends},
        },
        "model": {"type": "Unigram", "unk_id": special.index("<unk>"), "vocab": vocab},
    }


def pooling_files(mode: str, *later: str) -> dict[str, Any]:
    """sentence-transformers' files, with the later modules in folders 2_NAME and on."""
    kinds = ["Transformer", "Pooling", *later]
    modules = [
        {"path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    flags = {"pooling_mode_mean_tokens": mode == "mean", "pooling_mode_cls_token": mode == "cls"}
    return {"modules.json": modules, "1_Pooling/config.json": flags}


def tiny_bert(pooling: str = "mean", blocks: int = 2, width: int = 64) -> Folder:
    """An embedding model with random F32 weights."""
    random, rows = np.random.default_rng(0), 128
    tables = {"word": rows, "position": 512, "token_type": 2}
    tensors = {
        f"embeddings.{name}_embeddings.weight": random.normal(0, 1 / (1 + 4 * i), (count, width))
        for i, (name, count) in enumerate(tables.items())
    }
    square = ["self.query", "self.key", "self.value", "output.dense"]
    matrices = {f"attention.{name}": (width, width) for name in square}
    matrices |= {"intermediate.dense": (2 * width, width), "output.dense": (width, 2 * width)}
    norms = ["embeddings"]
    for block in range(blocks):
        norms += [f"encoder.layer.{block}.{name}" for name in ("attention.output", "output")]
        for name, shape in matrices.items():
            tensors[f"encoder.layer.{block}.{name}.weight"] = random.normal(0, 0.15, shape)
            tensors[f"encoder.layer.{block}.{name}.bias"] = random.normal(0, 0.1, shape[0])
    for name in norms:
        tensors[f"{name}.LayerNorm.weight"] = random.lognormal(0, 0.3, width)
        tensors[f"{name}.LayerNorm.bias"] = random.normal(0, 0.1, width)
    config = dict(model_type="bert", vocab_size=rows, hidden_size=width, num_attention_heads=2)
    config |= dict(intermediate_size=2 * width, num_hidden_layers=blocks)
    files = {"tokenizer.json": wordpiece_tokenizer(), **pooling_files(pooling)}
    return Folder(config, {name: values.astype("<f4") for name, values in tensors.items()}, files)
