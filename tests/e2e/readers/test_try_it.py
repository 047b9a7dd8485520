"""The command after "Try it" works as it is printed, for each kind of model."""

import json
import os
import re
import shlex
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
import transformers

from support.faults import faulty
from support.folders import END, END_ID, byte_level_tokenizer, tiny_llama
from support.gguf_kinds import KINDS
from support.patience import PATIENCE
from support.programs import READERS, quantplan, run

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def printed_command(source, *flags):
    printed = quantplan("run", source, "--method=rtn", *flags).stdout
    program, *words = shlex.split(re.search("^Try it: (.*)", printed, re.MULTILINE)[1])
    return READERS / "bin" / program, *words


def gguf_command(kind, *flags):
    return printed_command(KINDS[kind](), "--type=Q8_0", "-o", "it's.gguf", *flags)


def test_a_chat_model_answers():
    """Without a grammar the random model says invalid UTF-8, on which llama-cli aborts."""
    question = ("--single-turn", "-p", "Why?", "--grammar", 'root ::= "Because"')
    assert "Because" in run(*gguf_command("chat"), *question).stdout


def whole_output(command):
    """llama.cpp's small programs exit without waiting for the thread that prints their results."""
    return run(*command, env=faulty(linger=2_000_000)).stdout


def test_a_base_model_continues_a_text():
    assert whole_output(gguf_command("base")).startswith("Once upon a time")


@pytest.mark.parametrize("kind", ["classifier", "qwen3 classifier"])
def test_a_classifier_scores_each_label(kind):
    printed = whole_output(gguf_command(kind))
    assert re.findall(r"score \d+: +-?[\d.]+ \[label(\d)\]", printed) == ["0", "1", "2"]


@contextmanager
def serving(command):
    """Yields a function that posts to llama-server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = os.environ | {"LLAMA_ARG_HOST": "127.0.0.1", "LLAMA_ARG_PORT": str(port)}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, **body):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                url = f"http://127.0.0.1:{port}/{route}"
                with opener.open(url, json.dumps(body).encode()) as response:
                    return json.load(response)
            except urllib.error.URLError as error:
                is_starting = getattr(error, "code", 503) == 503 and server.poll() is None
                if not is_starting or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    with subprocess.Popen(command, env=settings, stdin=subprocess.DEVNULL) as server:
        try:
            yield post
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("bert reranker", ()), ("qwen3 reranker", ()), ("qwen3 reranker", ("--fit=1GiB",))],
)
def test_a_reranker_is_served(kind, flags):
    with serving(gguf_command(kind, *flags)) as post:
        results = post("rerank", query="hello", documents=["hello", "world"])["results"]
    assert len({result["relevance_score"] for result in results}) == 2


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        *((kind, ()) for kind in ["llama embedding", "qwen3 embedding", "bert embedding"]),
        ("encoder", ()),
        ("encoder", ("--fit=1GiB",)),
    ],
)
def test_an_embedding_model_is_served(kind, flags):
    with serving(gguf_command(kind, *flags)) as post:
        assert len(post("v1/embeddings", input="hello")["data"][0]["embedding"]) == 64


@pytest.mark.parametrize(
    ("class_name", "answer"), [("BertForSequenceClassification", "LABEL_"), ("BertModel", "[[[")]
)
def test_a_folder_without_a_language_head_runs_in_a_pipeline(class_name, answer, tmp_path):
    sizes = dict(hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
    config = transformers.BertConfig(vocab_size=END_ID + 1, **sizes)
    getattr(transformers, class_name)(config).save_pretrained("model")
    (tmp_path / "model/tokenizer.json").write_text(json.dumps(byte_level_tokenizer()))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (tmp_path / "model/tokenizer_config.json").write_text(json.dumps(settings))
    assert answer in run(*printed_command("model", "--type=F16", "-o", "out/")).stdout


def test_a_folder_for_mlx_generates(tmp_path):
    folder = tiny_llama(blocks=1, width=64)
    folder.config |= {"architectures": ["LlamaForCausalLM"], "rms_norm_eps": 1e-5}
    folder.files["tokenizer_config.json"] = {"eos_token": END}
    command = printed_command(folder.write(tmp_path / "model"), "--format=mlx", "-o", "out")
    # PyTorch needs a newer libstdc++ than the system's, which mlx would load first.
    settings = os.environ | {"LD_LIBRARY_PATH": str(READERS / "lib")}
    assert "Generation: " in run(*command, env=settings).stdout
