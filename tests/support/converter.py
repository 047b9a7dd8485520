"""llama.cpp's converter, kept running in another process, since its imports take seconds."""

import functools
import importlib
import json
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any


@functools.cache
def _server() -> subprocess.Popen[str]:
    from support.newer_llama import NEWER_LLAMA

    command = [sys.executable, "-P", __file__, str(NEWER_LLAMA / "source")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def convert_with_llama_cpp(folder: Path, *flags: str) -> Path:
    """Writes theirs.gguf, in F32, beside the folder."""
    output, server = folder.resolve().with_name("theirs.gguf"), _server()
    assert server.stdin and server.stdout
    arguments = [str(folder.resolve()), "--outtype", "f32", "--outfile", str(output), *flags]
    print(json.dumps(arguments), file=server.stdin, flush=True)
    failure = json.loads(server.stdout.readline())
    assert not failure, failure
    return output


def _serve(source: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    sys.path.insert(0, source)
    script = importlib.import_module("convert_hf_to_gguf")
    importlib.import_module("logging").disable(30)  # warnings, and a line for each tensor
    base = importlib.import_module("conversion.base")
    by_hash, as_loaded = base.TextModel.get_vocab_base_pre, base.ModelBase.load_hparams

    def pre_tokenizer(model: Any, tokenizer: Any) -> Any:
        """It knows only published tokenizers. The generated ones split as GPT-2's does."""
        return "gpt-2" if len(tokenizer) < 1000 else by_hash(model, tokenizer)

    def settings(folder: Path, *others: Any, **named: Any) -> Any:
        """It reads some keys that transformers 5 drops on loading, such as rotary_pct."""
        stored = [json.loads(file.read_text()) for file in folder.glob("config.json")]
        return dict(*stored) | as_loaded(folder, *others, **named)

    base.TextModel.get_vocab_base_pre = pre_tokenizer
    base.ModelBase.load_hparams = staticmethod(settings)
    # An architecture's own tensor names would otherwise stay in this table for the next model.
    name_map = base.gguf.TensorNameMap
    block_names = dict(name_map.block_mappings_cfg)
    for line in sys.stdin:
        name_map.block_mappings_cfg = dict(block_names)
        sys.argv, failure = ["convert", *json.loads(line)], ""
        try:
            script.main()
        except (Exception, SystemExit):
            failure = traceback.format_exc()
        print(json.dumps(failure), file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
