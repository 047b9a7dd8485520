"""Embedding models, rerankers and T5 in llama.cpp and in the runtime, against transformers."""

import json
import shlex

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer

from support import tokens
from support.converter import convert_with_llama_cpp
from support.encoders import pooling_files, unigram_tokenizer, wordpiece_tokenizer
from support.families import COMMON, PROMPT
from support.files import read_gguf
from support.folders import END, END_ID, byte_level_tokenizer, convert
from support.llama_server import ask_server
from support.newer_llama import bindings, newer_embedding
from support.programs import llama, quantplan, quantplan_json, real_model
from support.runtime import runtime_logits

SIZES = dict(hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=4)
FRAME = {"type": "BertProcessing", "cls": [END, END_ID], "sep": [END, END_ID]}
BYTES = byte_level_tokenizer() | {"post_processor": FRAME}
XLM = unigram_tokenizer(["<s>", "<pad>", "</s>", "<unk>"])
T5 = unigram_tokenizer(["<pad>", "</s>", "<unk>"])
T5_SIZES = dict(d_model=64, d_ff=96, d_kv=8, num_layers=2, num_heads=4, eos_token_id=1)
T5_SIZES |= dict(pad_token_id=0, decoder_start_token_id=0)
MODERN = dict(num_hidden_layers=4, local_attention=16, cls_token_id=END_ID, sep_token_id=END_ID)
MODERN |= dict(layer_norm_eps=1e-5)  # which the converter reads, and published configs have
GEMMA = dict(use_bidirectional_attention=True, head_dim=16, query_pre_attn_scalar=16)
GEMMA |= dict(num_key_value_heads=2, sliding_window=16, num_hidden_layers=6)
# What llama.cpp's converter reads of Nomic's own config.
NOMIC = dict(n_embd=64, n_inner=96, n_layer=2, n_head=4, n_positions=8192, rotary_emb_base=1000)
NOMIC |= dict(activation_function="swiglu", rotary_emb_fraction=1.0, rotary_emb_scale_base=None)
NOMIC |= dict.fromkeys("causal qkv_proj_bias mlp_fc1_bias mlp_fc2_bias prenorm".split(), False)
NOMIC |= dict(rotary_emb_interleaved=False)

# By model_type: settings, the tokenizer and the pooling.
ENCODERS = {
    "bert": ({}, wordpiece_tokenizer(), "cls"),
    "xlm-roberta": (dict(pad_token_id=1, type_vocab_size=1), XLM, "mean"),
    "modernbert": (MODERN, BYTES, "mean"),
    "nomic_bert": (NOMIC, wordpiece_tokenizer(), "mean"),
    "gemma3_text": (GEMMA, BYTES, "mean"),
    "qwen3": (dict(is_causal=False, head_dim=16, num_key_value_heads=2), BYTES, "mean"),
}
TEXTS = [
    "A quick brown fox jumps over the lazy dog.",
    "Café déjà vu:  ÜBER-naïve ﬁsh cost £3.50!\n\tΕλλάδα, 東京タワー и Москва ①",
]


def write_files(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))


def write_random(maker, model_type, settings, tokenizer, folder):
    config = transformers.AutoConfig.for_model(model_type, **COMMON | settings)
    model = maker.from_config(config, attn_implementation="eager").eval()
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            is_gain = weights.ndim == 1 and "weight" in name and "gemma" not in model_type
            weights.normal_(float(is_gain), 0.15)
    model.save_pretrained(folder)
    write_files(folder, {"tokenizer.json": tokenizer})
    return model


def ids_of(folder, *texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    return torch.tensor([tokenizer.encode(*texts).ids])


def embeddings_in_b9222(gguf, texts):
    return np.array(
        [row["embedding"] for row in ask_server(gguf, "/v1/embeddings", input=texts)["data"]]
    )


def scores_in_b9222(gguf, query, documents):
    results = ask_server(gguf, "/rerank", query=query, documents=documents)["results"]
    return [row["relevance_score"] for row in sorted(results, key=lambda row: row["index"])]


def unit(vector):
    return vector / np.linalg.norm(vector)


def shapes(gguf):
    """Without the vocabulary's rows, which only the converter pads for Gemma."""
    found = {name: tensor.array().shape for name, tensor in read_gguf(gguf).tensors.items()}
    return found | {"token_embd.weight": found["token_embd.weight"][1]}


def add_dense_modules(folder):
    """Returns their product."""
    matrices = [torch.randn(96, 64), torch.randn(64, 96)]
    for number, matrix in enumerate(matrices, 2):
        config = dict(bias=False, activation_function="torch.nn.modules.linear.Identity")
        config |= dict(out_features=len(matrix), in_features=len(matrix.T))
        write_files(folder, {f"{number}_Dense/config.json": config})
        save_file({"linear.weight": matrix}, folder / f"{number}_Dense/model.safetensors")
    write_files(folder, pooling_files("mean", "Dense", "Dense", "Normalize"))
    return matrices[1] @ matrices[0]


@pytest.mark.parametrize("model_type", ENCODERS)
@torch.no_grad()
def test_embeddings_are_those_of_transformers(model_type, tmp_path):
    settings, tokenizer, pooling = ENCODERS[model_type]
    folder, ours = tmp_path / "model", tmp_path / "ours.gguf"
    model = write_random(transformers.AutoModel, model_type, SIZES | settings, tokenizer, folder)
    write_files(folder, pooling_files(pooling))
    text = PROMPT + PROMPT  # more than one tile of attention
    ids = ids_of(folder, text)
    hidden = model(ids).last_hidden_state[0]
    if model_type == "gemma3_text":
        hidden = hidden @ add_dense_modules(folder).T
    assert convert(folder, ours) == {}
    expected = unit((hidden[0] if pooling == "cls" else hidden.mean(0)).numpy())
    # llama.cpp's GELU is a table of F16 values of the tanh form.
    assert embeddings_in_b9222(ours, [text])[0] == pytest.approx(expected, abs=3e-4)
    assert newer_embedding(ours, text) == pytest.approx(expected, abs=3e-4)

    # The driver multiplies each hidden state by the embedding.
    sources = [folder, ours]
    # The converter needs the map of characters that a real XLM-RoBERTa has.
    if model_type != "xlm-roberta":
        write_files(folder, {"tokenizer_config.json": {"tokenizer_class": "TokenizersBackend"}})
        sources.append(convert_with_llama_cpp(folder, "--sentence-transformers-dense-modules"))
        assert shapes(ours) == shapes(sources[-1])
    for source in sources:
        found = runtime_logits(source, ids.numpy(), threads=1)[0]
        products = (hidden @ model.get_input_embeddings().weight[: found.shape[1]].T).numpy()
        assert np.abs(found - products).max() < 1e-3 * np.abs(products).max()


def test_dense_modules_that_llama_cpp_would_not_match_are_refused(tmp_path):
    def refused():
        return quantplan("plan", tmp_path, "--type", "F32", status=1).stderr

    write_random(transformers.AutoModel, "gemma3_text", SIZES | GEMMA, BYTES, tmp_path)
    add_dense_modules(tmp_path)
    save_file({"linear.weight": torch.zeros(32, 96)}, tmp_path / "3_Dense/model.safetensors")
    assert "to give hidden_size again" in refused()
    (tmp_path / "3_Dense/model.safetensors").unlink()
    assert "3_Dense/model.safetensors: is missing" in refused()
    write_files(tmp_path, {"2_Dense/config.json": {"activation_function": "torch.nn.Tanh"}})
    assert "applies none after a Dense module" in refused()


@pytest.mark.parametrize(
    "model_type, settings",
    [("xlm-roberta", {}), ("modernbert", {"classifier_pooling": "mean"})],
)
@torch.no_grad()
def test_a_reranker_has_the_scores_of_transformers(model_type, settings, tmp_path):
    own, tokenizer, _ = ENCODERS[model_type]
    folder, gguf = tmp_path / "model", tmp_path / "ours.gguf"
    maker, settings = transformers.AutoModelForSequenceClassification, SIZES | own | settings
    model = write_random(maker, model_type, settings | {"num_labels": 1}, tokenizer, folder)
    assert convert(folder, gguf) == {}
    documents = [PROMPT, TEXTS[0]]
    pairs = [ids_of(folder, "the box", text) for text in documents]
    expected = [model(ids, attention_mask=torch.ones_like(ids)).logits.item() for ids in pairs]
    assert scores_in_b9222(gguf, "the box", documents) == pytest.approx(expected, abs=2e-3)


def linked(repository, folder):
    """The real model with mean pooling, whose subfolder is not downloaded."""
    folder.mkdir()
    for file in real_model(repository).iterdir():
        if file.name != "modules.json":
            (folder / file.name).symlink_to(file)
    write_files(folder, pooling_files("mean"))
    return folder


def test_a_real_unigram_vocabulary(tmp_path):
    folder, text = real_model("FacebookAI/xlm-roberta-base"), "  ".join(TEXTS) + " 😀\u200b한국어 "
    assert tokens.token_ids(folder, text, tmp_path) == ids_of(folder, text)[0, :-1].tolist()


@torch.no_grad()
def test_a_real_embedding_model(tmp_path):
    folder = linked("sentence-transformers/all-MiniLM-L6-v2", tmp_path / "model")
    gguf = tmp_path / "model.gguf"
    assert convert(folder, gguf, type_name="F16") == {}
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    for text, found in zip(TEXTS, embeddings_in_b9222(gguf, TEXTS), strict=True):
        ids = tokenizer.encode(text).ids
        assert tokens.token_ids(gguf, text, tmp_path) == ids[:-1]
        assert (
            unit(model(torch.tensor([ids])).last_hidden_state[0].mean(0).numpy()) @ found > 0.9995
        )
    gguf.unlink()


@torch.no_grad()
def test_a_real_reranker_has_the_order_of_transformers(tmp_path):
    folder, gguf = real_model("cross-encoder/ms-marco-MiniLM-L6-v2"), tmp_path / "model.gguf"
    assert list(convert(folder, gguf)) == ["one-token-type"]
    query = "How many people live in Berlin?"
    documents = [
        "Berlin is well known for its museums.",
        "Bananas ripen faster in a paper bag.",
        "Berlin had a population of 3,520,031 registered inhabitants.",
        "Germany has 83 million inhabitants, of whom many live in cities.",
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = tokenizer([query] * len(documents), documents, padding=True, return_tensors="pt")
    found = scores_in_b9222(gguf, query, documents)
    assert list(np.argsort(found)) == model(**pairs).logits[:, 0].argsort().tolist()
    types = model.bert.embeddings.token_type_embeddings.weight
    types.copy_(types.mean(0))
    assert found == pytest.approx(model(**pairs).logits[:, 0].tolist(), abs=0.02)


def t5_logits(gguf, text, answer_ids):
    """The newer llama.cpp's ids of the text, and its logits for each token of the answer."""
    api = bindings()
    loaded = api.Llama(str(gguf), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
    ids, rows = loaded.tokenize(text.encode()), []
    held = (api.llama_token * len(ids))(*ids)
    assert api.llama_encode(loaded.ctx, api.llama_batch_get_one(held, len(ids))) == 0
    for token in [api.llama_model_decoder_start_token(loaded.model), *answer_ids[:-1]]:
        held = (api.llama_token * 1)(token)
        assert api.llama_decode(loaded.ctx, api.llama_batch_get_one(held, 1)) == 0
        logits = api.llama_get_logits_ith(loaded.ctx, -1)
        rows.append(np.ctypeslib.as_array(logits, (loaded.n_vocab(),)).copy())
    loaded.close()
    return ids, torch.tensor(np.array(rows))


@torch.no_grad()
def test_a_tied_t5_scales_its_logits(tmp_path):
    folder, gguf = tmp_path / "model", tmp_path / "ours.gguf"
    maker, sizes = transformers.AutoModelForSeq2SeqLM, T5_SIZES | {"num_decoder_layers": 1}
    model = write_random(maker, "t5", sizes, T5, folder)
    assert convert(folder, gguf) == {}
    labels = ids_of(folder, "the box")
    expected = model(ids_of(folder, PROMPT), labels=labels).logits[0]
    found = t5_logits(gguf, PROMPT, labels[0].tolist())[1]
    assert (found - expected).abs().max() < 2e-3 * expected.abs().max()  # the KV cache is F16


@torch.no_grad()
def test_a_real_t5(tmp_path):
    folder, gguf = real_model("google/flan-t5-small"), tmp_path / "model.gguf"
    assert convert(folder, gguf) == {}
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    question = "translate English to German: The house is wonderful, but too small for us."
    inputs = tokenizer(question, return_tensors="pt")
    labels = tokenizer("Das Haus ist herrlich, doch uns zu klein.", return_tensors="pt").input_ids
    ids, logits = t5_logits(gguf, question, labels[0].tolist())
    assert ids == inputs.input_ids[0].tolist()
    loss = torch.nn.functional.cross_entropy(logits, labels[0]).item()
    assert loss == pytest.approx(model(**inputs, labels=labels).loss.item(), rel=0.01)

    greedy = tokenizer.decode(
        model.generate(**inputs, max_new_tokens=6)[0], skip_special_tokens=True
    )
    flags = "--temp 0 --predict 6 --threads 1 --no-display-prompt --no-conversation".split()
    fit = quantplan_json("plan", gguf, "--fit", "1GB")["fit"]["command"]
    program, _, _, *fit_flags = shlex.split(fit)[:-4]  # without its prompt and length
    assert program == "llama-completion"
    answer = llama("completion", "-m", gguf, "-p", question, *fit_flags, *flags).stdout
    assert answer.strip() == greedy
    gguf.unlink()


@torch.no_grad()
def test_a_umt5_encoder_alone(tmp_path):
    folder, gguf = tmp_path / "model", tmp_path / "ours.gguf"
    maker = transformers.AutoModelForTextEncoding
    model = write_random(maker, "umt5", T5_SIZES, T5, folder)
    write_files(folder, pooling_files("mean"))
    assert convert(folder, gguf) == {}
    expected = unit(model(ids_of(folder, PROMPT)).last_hidden_state[0].mean(0).numpy())
    assert embeddings_in_b9222(gguf, [PROMPT])[0] == pytest.approx(expected, abs=3e-4)
