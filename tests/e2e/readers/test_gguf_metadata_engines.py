"""llama.cpp stops, frames, pools and classifies with our files as transformers does with their
folders."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from test_architectures import CASES, PROMPT, random_model, save
from test_tokens import TEXT, as_tokenizer_json, train_sentencepiece
from transformers.integrations.mistral.tokenizer import MistralConverter

from support.files import read_gguf
from support.folders import END, END_ID, convert, tiny_llama
from support.kinds import (
    EMBEDDING,
    HEAD,
    add_modules,
    add_tokens,
    as_classifier,
    frame,
    split_pattern,
    tekken_file,
    tiktoken_file,
    tiny_qwen3,
)
from support.llama import token_ids
from support.llama_server import ask_server
from support.programs import ROOT, llama

KNOWN_STOPS = json.loads((ROOT / "data" / "tokenizers.json").read_text())["llama_cpp_stops_at"]
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}


def gguf_of(folder, tmp_path):
    convert(folder.write(tmp_path / "model"), tmp_path / "model.gguf")
    return tmp_path / "model.gguf"


def embedding(gguf, text):
    reply = ask_server(gguf, "/embedding", content=text, embd_normalize=-1)
    return np.array(reply[0]["embedding"][0])


def test_generation_stops_at_every_stop_token(tmp_path):
    folder = tiny_llama(blocks=1, rows=288)
    *stops, other = add_tokens(folder, *KNOWN_STOPS[4:], *KNOWN_STOPS[:3], *"αβγδε", "<other>")
    folder.files["generation_config.json"] = {"eos_token_id": stops}
    folder.tensors[EMBEDDING][:, 0] = 5
    for token in [*stops, other]:
        folder.tensors[HEAD][:, 0] = 5 * (np.arange(288) == token)  # it says nothing else
        said = llama("simple", "-m", gguf_of(folder, tmp_path), "-n", 2, "hi").stdout.strip()
        assert said == ("hi<other><other>" if token == other else "hi"), token


@pytest.mark.parametrize(
    "form", ["none", "before", "after", "both", "nested", "roberta", "GPTNeoXTokenizer"]
)
def test_a_text_is_framed_as_transformers_frames_it(form, tmp_path):
    folder = tiny_llama(blocks=1)
    first, last, _ = add_tokens(folder, "<first>", "<last>", "<bos>")
    before, after = frame(folder, "<first>", "A"), frame(folder, "A", "<last>")
    level = folder.files["tokenizer.json"]["decoder"]
    roberta = {"type": "RobertaProcessing", "cls": ["<first>", first], "sep": ["<last>", last]}
    folder.files["tokenizer.json"]["post_processor"] = {
        "none": None,
        "after": after,
        "both": frame(folder, "<first>", "A", "<last>"),
        "nested": {"type": "Sequence", "processors": [level, before]},
        "roberta": roberta | {"trim_offsets": True, "add_prefix_space": False},
    }.get(form, before)
    config = {"bos_token": "<bos>", "add_bos_token": form in ("none", "after"), **GENERIC}
    config |= {"tokenizer_class": form} if "Tokenizer" in form else {}
    folder.files["tokenizer_config.json"] = config | {"add_eos_token": form == "none"}
    gguf = gguf_of(folder, tmp_path)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path / "model").encode("the")
    # llama-tokenize adds EOS only together with BOS.
    assert ask_server(gguf, "/tokenize", content="the", add_special=True)["tokens"] == expected


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize("legacy", [False, True])
def test_a_chat_has_the_spaces_that_transformers_gives_it(model_type, legacy, tmp_path):
    tokenizer = json.loads(as_tokenizer_json(train_sentencepiece(space_prefix=True)).to_str())
    metaspace = {"replacement": "▁", "prepend_scheme": "first" if legacy else "always"}
    tokenizer["pre_tokenizer"] = {"type": "Metaspace", "split": False, **metaspace}
    folder = tiny_llama(blocks=1, rows=900)
    folder.config |= {"model_type": model_type, "bos_token_id": 1, "eos_token_id": 2}
    config = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "chat_template": "any"}
    folder.files = {"tokenizer.json": tokenizer, "tokenizer_config.json": config}
    gguf, chat = gguf_of(folder, tmp_path), "</s>The ferry</s>the text"
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    assert token_ids(gguf, chat) == theirs.encode(chat)


def test_a_template_keeps_the_token_that_lost_its_role(tmp_path):
    folder = tiny_llama(blocks=1)
    add_tokens(folder, "<turn>")
    folder.files["tokenizer.json"]["post_processor"] = frame(folder, "A", END)
    template = "\n{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    folder.files["tokenizer_config.json"] = GENERIC | {"eos_token": "<turn>"}
    folder.files["chat_template.jinja"] = template.encode()
    ours = read_gguf(gguf_of(folder, tmp_path)).metadata["tokenizer.chat_template"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    chat = [{"role": "user", "content": "hi"}]
    expected = tokenizer.apply_chat_template(chat, tokenize=False)
    tokenizer.eos_token = END
    assert tokenizer.apply_chat_template(chat, chat_template=ours, tokenize=False) == expected


@pytest.mark.parametrize(
    "name, mode, causal",
    [
        ("qwen3", "lasttoken", True),
        ("mistral", "mean", True),
        ("gemma3", "lasttoken", True),
        ("qwen35", "lasttoken", True),
        ("llama", "mean", False),
        ("qwen2", "cls", False),
        ("qwen3moe", "mean", False),
        ("phi3", "mean", False),
        ("granite", "mean", False),
        ("gpt2", "mean", False),
    ],
)
def test_embeddings_are_those_of_transformers(name, mode, causal, tmp_path):
    case = replace(CASES[name], settings=CASES[name].settings | {"is_causal": causal})
    model, folder, gguf = random_model(case), tmp_path / "model", tmp_path / "model.gguf"
    save(model, case, folder)
    for file, contents in add_modules(tiny_llama(), Pooling={"pooling_mode": mode}).files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(json.dumps(contents))
    convert(folder, gguf)
    with torch.no_grad():
        states = model.base_model(torch.tensor([token_ids(gguf, PROMPT)]))[0][0].numpy()
    expected = {"mean": states.mean(0), "cls": states[0], "lasttoken": states[-1]}[mode]
    assert np.abs(embedding(gguf, PROMPT) - expected).max() < 3e-3 * np.abs(expected).max()


@pytest.mark.parametrize("labels", [("score",), ("a", "b", "c")])
def test_a_classifier_gives_the_scores_of_transformers(labels, tmp_path):
    folder = as_classifier(tiny_qwen3(), *labels)
    folder.config["pad_token_id"] = END_ID
    gguf = gguf_of(folder, tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    with torch.no_grad():
        logits = model(torch.tensor([token_ids(gguf, PROMPT)])).logits[0]
    expected = logits.sigmoid() if len(labels) == 1 else logits.softmax(0)
    assert np.allclose(embedding(gguf, PROMPT)[: len(labels)], expected, atol=1e-4)


def test_a_reranker_gives_the_odds_of_yes(tmp_path):
    folder = tiny_qwen3()
    answers = add_tokens(folder, "yes", "no")
    folder.config["_name_or_path"] = "Qwen/Qwen3-Reranker-8B"
    folder.tensors[HEAD] *= 20
    gguf = gguf_of(folder, tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    prompt = read_gguf(gguf).metadata["tokenizer.chat_template.rerank"]
    ids = token_ids(gguf, prompt.format(query="a box", document="jugs"))
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0, -1, answers].softmax(0)
    (found,) = ask_server(gguf, "/rerank", query="a box", documents=["jugs"])["results"]
    assert found["relevance_score"] == pytest.approx(float(expected[0]), abs=1e-4)


def test_transformers_loads_a_head_that_was_kept(tmp_path):
    folder = tiny_llama(width=128)
    folder.config["tie_word_embeddings"] = True
    head = folder.tensors[HEAD] = folder.tensors[EMBEDDING].copy()
    head[7] += 1
    convert(folder.write(tmp_path / "model"), tmp_path / "out", type_name="int8")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert np.allclose(model.lm_head.weight.detach().float(), head, atol=0.01)


def ranked_tokens():
    """Every byte, and then the commonest pieces of the text, shorter ones first."""
    data, tokens = TEXT.encode(), [bytes([byte]) for byte in range(256)]
    for length in 2, 3, 4:
        pieces = [data[start : start + length] for start in range(len(data) - length)]
        tokens += sorted(dict.fromkeys(pieces), key=pieces.count, reverse=True)[:200]
    return tokens


@pytest.mark.parametrize("name", ["tekken.json", "tokenizer.model"])
def test_ranked_tokens_split_as_in_transformers(name, tmp_path):
    specials = ["<unk>", "<s>", "</s>"] if name == "tekken.json" else []
    tekken = tekken_file(ranked_tokens(), 900, len(specials))
    tekken["special_tokens"] = [{"rank": rank, "token_str": t} for rank, t in enumerate(specials)]
    folder = tiny_llama(blocks=1, rows=900)
    folder.files = {name: tekken if specials else tiktoken_file(ranked_tokens())}
    if not specials:  # transformers reads it only with tiktoken installed, and then in this way
        tekken["config"]["pattern"] = split_pattern("llama-bpe")
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    text = TEXT[: TEXT.index("غادرت")]
    expected = MistralConverter(str(tmp_path / "tekken.json")).converted().encode(text).ids
    assert token_ids(gguf_of(folder, tmp_path), text) == [1] * bool(specials) + expected


@pytest.mark.parametrize("name", ["qwen35-multimodal", "qwen35moe-multimodal"])
def test_qwen35_that_mlx_lm_saved_gives_the_same_gguf(name, tmp_path):
    from mlx_lm.convert import convert as mlx_convert

    case = CASES[name]
    save(random_model(case), case, tmp_path / "model")
    (tmp_path / "model" / "tokenizer_config.json").write_text(json.dumps(GENERIC))
    mlx_convert(str(tmp_path / "model"), str(tmp_path / "mlx"), dtype="float32")
    for source in "model", "mlx":
        convert(tmp_path / source, tmp_path / f"{source}.gguf")
    expected, found = (read_gguf(tmp_path / f"{s}.gguf").tensors for s in ("model", "mlx"))
    assert list(found) == list(expected)
    for tensor in expected:
        assert np.allclose(found[tensor].array(), expected[tensor].array(), atol=1e-6), tensor

    convert(tmp_path / "mlx", tmp_path / "out", "--exclude", "*", type_name="int8")
    ids, maker = torch.arange(40)[None], transformers.AutoModelForImageTextToText
    with torch.no_grad():
        logits = [maker.from_pretrained(tmp_path / s)(ids).logits for s in ("model", "out")]
    assert torch.allclose(*logits, atol=1e-3)
