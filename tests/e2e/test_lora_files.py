"""An adapter's tokenizer, templates and settings, and an adapter in the model's own folder."""

import json
import shutil
from pathlib import Path

import pytest

from support.batch import noise, refusal, written
from support.files import files_of, read_gguf
from support.folders import END, END_ID, byte_level_tokenizer, convert, tiny_llama
from support.loras import Lora
from support.programs import quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

BASE = "base_model.model."
CONFIG, GENERATION, JINJA = "tokenizer_config.json", "generation_config.json", "chat_template.jinja"
TURN, TURN_ID = "<|turn|>", END_ID + 1
EOS, TEMPLATE = "tokenizer.ggml.eos_token_id", "tokenizer.chat_template"
FLOATS = ("--type", "F32")


def put(folder, files):
    for name, value in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(value if isinstance(value, str) else json.dumps(value))


def write_model(files=None, rows=264):
    tiny_llama(blocks=1, rows=rows).write(Path("model"))
    put("model", {CONFIG: {"eos_token": END}} | (files or {}))


def write_adapter(files=None, folder="adapter", rows=None, **settings):
    lora = Lora()
    lora.add(f"{BASE}model.layers.0.self_attn.q_proj", (32, 32))
    for name in ("model.embed_tokens", "lm_head") if rows else ():
        lora.tensors[f"{BASE}{name}.weight"] = noise(rows, 32)
    lora.write_peft(folder, **settings)
    put(folder, files or {})


def tokenizer_with(text=TURN):
    tokenizer = byte_level_tokenizer()
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | dict(id=TURN_ID, content=text))
    return {"tokenizer.json": tokenizer}


def merged_keys(*loras):
    """They must be the same from the folder, from its GGUF, and from the merged folder."""
    flags = [word for lora in loras or ["adapter"] for word in ("--lora", lora)]
    quantplan("run", "model", *flags, "--format", "safetensors", *FLOATS, "-o", "out", "--force")
    convert("model", Path("base.gguf"))
    results = []
    for source, *more in (["model", *flags], ["base.gguf", *flags], ["out"]):
        convert(source, Path("out.gguf"), *more)
        keys = read_gguf(Path("out.gguf")).metadata
        wanted = ("tokenizer.", "general.sampling.", "llama.vocab_size")
        results.append({key: value for key, value in keys.items() if key.startswith(wanted)})
    assert results[0] == results[1] == results[2]
    return results[0]


PLACES = {
    "jinja": lambda text: {JINJA: text},
    "config": lambda text: {CONFIG: {"eos_token": END, "chat_template": text}},
    "processor": lambda text: {"chat_template.json": {"chat_template": text}},
}


@pytest.mark.parametrize("adapters", PLACES)
@pytest.mark.parametrize("models", ["jinja", "config"])
def test_the_adapters_template_wins_wherever_each_lies(models, adapters):
    extra = {"additional_chat_templates/rag.jinja": "stale"} if models == "jinja" else {}
    write_model(PLACES[models]("stale") | extra)
    write_adapter(PLACES[adapters]("tuned"))
    keys = merged_keys()
    assert {key: keys[key] for key in keys if key.startswith(TEMPLATE)} == {TEMPLATE: "tuned"}
    assert not any(b"stale" in contents for contents in files_of(Path("out")).values())


def test_the_models_template_stays_where_the_adapter_has_none():
    write_model(PLACES["config"]("kept"))
    write_adapter(tokenizer_with() | {CONFIG: {"eos_token": END}})
    assert merged_keys()[TEMPLATE] == "kept"


@pytest.mark.parametrize(
    "files",
    [
        tokenizer_with() | {CONFIG: {"eos_token": TURN}},
        {CONFIG: {"eos_token": TURN, "added_tokens_decoder": {TURN_ID: {"content": TURN}}}},
        {"special_tokens_map.json": {"eos_token": TURN}, "added_tokens.json": {TURN: TURN_ID}},
    ],
)
def test_an_added_token_that_ends_a_turn(files):
    stale = {"special_tokens_map.json": {"eos_token": END}, GENERATION: {"eos_token_id": END_ID}}
    write_model(stale, rows=TURN_ID)
    write_adapter(files, rows=TURN_ID + 2)
    keys = merged_keys()
    assert keys["tokenizer.ggml.tokens"][END_ID:] == [END, TURN, f"[PAD{TURN_ID + 1}]"]
    assert (keys[EOS], keys["llama.vocab_size"]) == (TURN_ID, TURN_ID + 2)
    assert json.loads(Path("out", GENERATION).read_text())["eos_token_id"] == [TURN_ID, END_ID]
    assert json.loads(Path("out/config.json").read_text())["eos_token_id"] == TURN_ID


def test_an_added_token_needs_a_row():
    write_model(rows=TURN_ID)
    write_adapter(tokenizer_with())
    message = refusal("plan", "model", "--lora", "adapter", "--format", "safetensors")
    assert f"adds '{TURN}', but the embedding has only {TURN_ID} rows" in message


def test_generation_settings_and_no_other_file():
    write_model({GENERATION: {"top_k": 7, "temperature": 0.25}})
    write_adapter({GENERATION: {"temperature": 0.5}, "trainer_state.json": {}, "token.txt": "x"})
    keys = merged_keys()
    assert keys["general.sampling.temp"] == 0.5 and "general.sampling.top_k" not in keys
    assert files_of(Path("out")).keys() == files_of(Path("model")).keys()
    assert merged_keys("adapter:0")["general.sampling.top_k"] == 7


def test_two_adapters_must_agree_on_their_tokens():
    write_model()
    write_adapter(tokenizer_with())
    write_adapter({"tokenizer.json": byte_level_tokenizer()}, "plain")
    write_adapter(tokenizer_with("<|else|>"), "other")
    assert merged_keys("adapter", "plain")["tokenizer.ggml.tokens"][TURN_ID] == TURN
    message = refusal("plan", "model", "--lora", "adapter", "--lora", "other")
    assert "trained on different vocabularies" in message


def test_an_adapter_in_the_models_folder_is_merged_once():
    write_model()
    write_adapter()
    plain, merged = written("model", *FLOATS), written("model", "--lora", "adapter", *FLOATS)
    quantplan("run", "model", "--lora", "adapter", *FLOATS, "-o", "merged.gguf")
    shutil.copytree("adapter", "model", dirs_exist_ok=True)
    assert written("model", *FLOATS) == merged != plain
    for same in ("model", "./model/adapter_model.safetensors", "adapter"):
        assert written("model", "--lora", same, *FLOATS) == merged
    assert written("model", "--lora", "model:0", *FLOATS) == plain
    assert "--lora model:0" in warned("plan", "model")["adapter-in-folder"]

    quantplan("run", "model", "--format", "safetensors", *FLOATS, "-o", "out")
    assert not list(Path("out").glob("adapter*"))
    for other in ("out", "merged.gguf"):
        assert {t["nmse"] for t in quantplan_json("compare", "model", other)["tensors"]} == {0}


def test_half_an_adapter_in_the_models_folder():
    write_model()
    write_adapter(folder="model")
    Path("model/adapter_config.json").rename("settings")
    assert "has no adapter_config.json beside it" in refusal("plan", "model")
    Path("settings").rename("model/adapter_config.json")
    Path("model/adapter_model.safetensors").rename("model/adapter_model.bin")
    assert "in a PyTorch pickle" in refusal("plan", "model")
    Path("model/adapter_model.bin").unlink()
    assert "adapter-without-weights" in warned("plan", "model")


def test_an_adapters_folder_is_no_model():
    write_adapter(folder="my lora", base_model_name_or_path="owner/base")
    assert "quantplan run hf://owner/base --lora 'my lora'" in refusal("plan", "my lora")


def test_from_the_hub(hub):
    write_model()
    write_adapter(tokenizer_with() | {CONFIG: {"eos_token": TURN}, JINJA: "tuned"})
    hub.publish("owner/adapter", files_of(Path("adapter")))
    merged = written("model", "--lora", "adapter", *FLOATS)
    assert written("model", "--lora", "owner/adapter", *FLOATS) == merged
    assert "quantplan run MODEL --lora hf://owner/adapter" in refusal("plan", "owner/adapter")

    shutil.copytree("adapter", "model", dirs_exist_ok=True)
    hub.publish("owner/model", files_of(Path("model")))
    merged = written("model", *FLOATS)
    assert written("owner/model", *FLOATS, "--stream") == written("owner/model", *FLOATS) == merged

    # transformers would load the model that the adapter names, and not these weights.
    write_adapter(folder="model", base_model_name_or_path="owner/base")
    hub.publish("other/model", files_of(Path("model")))
    assert (
        "add --lora other/model:0 if they do" in quantplan("plan", "other/model", status=1).stderr
    )
    assert written("other/model", "--lora", "other/model", *FLOATS) == merged
