"""Small random models of transformers' families, as folders.

Each file in tests/e2e/readers/families has FAMILIES, a dict of Family by name, and
test_families.py checks every entry. The prompt has 63 tokens, so a window or a top-k must be
smaller to matter. Widths that are multiples of 32 can be quantized.
"""

import json
import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
import transformers

from support.folders import END_ID, byte_level_tokenizer
from support.programs import ROOT

PROMPT = "Pack my box with 5 dozen liquor jugs, and the rest of them too."
COMMON = dict(vocab_size=264, bos_token_id=END_ID, eos_token_id=END_ID, pad_token_id=END_ID)
DECODER = dict(
    hidden_size=64,
    intermediate_size=96,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=1024,
)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
# llama.cpp's converter looks these up in every GLM.
GLM_TOKENS = ("[gMASK]", "<|user|>", "<|observation|>")


@dataclass
class Family:
    model_type: str
    settings: dict[str, Any] = field(default_factory=dict)  # over COMMON and `sizes`
    dtype: torch.dtype = torch.float32
    shard_size: str = "1GB"
    warning: str = ""  # the identifiers of those that are expected, with spaces between
    flags: tuple[object, ...] = ("--ctx-size", 256)
    original_names: bool = True
    sizes: dict[str, Any] = field(default_factory=DECODER.copy)
    # A multimodal model's other settings. Those above then go in its text_config.
    towers: dict[str, Any] = field(default_factory=dict)
    shifted_norms: tuple[str, ...] = ()  # patterns of the gains to which the model adds 1
    # Changes the random model before it is saved.
    prepare: Callable[[Any], None] | None = None
    # Makes the saved folder like a published one, where transformers saves it otherwise.
    publish: Callable[[Path], None] | None = None
    # Writes the weights and config.json of a family that transformers lacks, from the settings.
    write: Callable[[Path, dict[str, Any]], None] | None = None

    # Of llama.cpp's logits, as a share of the largest. Raise it only with a reason.
    tolerance: float = 2e-5
    runtime_tolerance: float = 1e-4
    in_b9222: bool = True
    # False for a variant of another entry: only its logits are checked.
    whole: bool = True
    # Keys that published configs have, and that llama.cpp's converter needs.
    converter_keys: dict[str, Any] = field(default_factory=dict)
    converter_tokens: tuple[str, ...] = ()  # special ones that it looks up; five at most
    # Patterns of the tensors in which the converter's file differs from ours, with the reason.
    converter_differs: dict[str, str] = field(default_factory=dict)


def all_families() -> dict[str, Family]:
    files = sorted((ROOT / "tests/e2e/readers/families").glob("*.py"))
    return {k: v for file in files for k, v in runpy.run_path(str(file))["FAMILIES"].items()}


def sparse_config(family: Family) -> str:
    """As older versions of transformers wrote it: top-level RoPE settings, and no defaults."""
    config = COMMON | family.sizes | family.settings
    if family.towers:
        config = dict(text_config=config, **family.towers)
    return json.dumps(config | {"model_type": family.model_type})


def adds_one(family: Family, norm: str) -> bool:
    return any(fnmatchcase(norm, pattern) for pattern in family.shifted_norms)


def random_model(family: Family) -> Any:
    config = transformers.AutoConfig.for_model(**json.loads(sparse_config(family)))
    kind = "ImageTextToText" if family.towers else "CausalLM"
    maker = getattr(transformers, f"AutoModelFor{kind}")
    model = maker.from_config(config, attn_implementation="eager")
    torch.manual_seed(0)
    trained = ("layer_scalar", "e_score_correction_bias", "expert_bias")
    buffers = [item for item in model.named_buffers() if item[0].endswith(trained)]
    with torch.no_grad():
        for name, weights in [*model.named_parameters(), *buffers]:
            is_gain = weights.ndim == 1 and ("weight" in name or "scal" in name)
            middle = float(is_gain and not adds_one(family, name)) - 2 * ("A_log" in name)
            weights.copy_(torch.normal(middle, 0.15, weights.shape).to(family.dtype))
        if family.prepare:
            family.prepare(model)
    return model.eval()


def write_tokenizer(folder: Path) -> None:
    (folder / "tokenizer.json").write_text(json.dumps(byte_level_tokenizer()))


def save(model: Any, family: Family, folder: Path, **options: Any) -> None:
    state = {
        name: weights.to(family.dtype) if weights.is_floating_point() else weights
        for name, weights in model.state_dict().items()
    }
    if model.config.tie_word_embeddings:
        del state["lm_head.weight"]
    options["save_original_format"] = family.original_names
    model.save_pretrained(folder, state_dict=state, max_shard_size=family.shard_size, **options)
    write_tokenizer(folder)
    if family.publish:
        family.publish(folder)


def write_family(family: Family, folder: Path) -> Any:
    """Returns the model, or None if transformers lacks the family."""
    if family.write:
        folder.mkdir()
        write_tokenizer(folder)
        family.write(folder, family.settings)
        return None
    model = random_model(family)
    save(model, family, folder)
    return model
