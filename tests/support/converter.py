"""Runs llama.cpp's converter on many folders in one process, since its imports take seconds.

Usage: converter.py SOURCE FOLDER..., where SOURCE holds convert_hf_to_gguf.py. Each result is
theirs.gguf beside its folder.
"""

import importlib
import sys
from pathlib import Path
from typing import Any


def main(source: str, *folders: str) -> None:
    sys.path.insert(0, source)
    script = importlib.import_module("convert_hf_to_gguf")
    text_model = importlib.import_module("conversion.base").TextModel
    by_hash = text_model.get_vocab_base_pre

    def pre_tokenizer(model: Any, tokenizer: Any) -> Any:
        """It knows only published tokenizers. The generated ones split as GPT-2's does."""
        return "gpt-2" if len(tokenizer) < 1000 else by_hash(model, tokenizer)

    text_model.get_vocab_base_pre = pre_tokenizer
    for folder in folders:
        output = Path(folder).with_name("theirs.gguf")
        sys.argv = ["convert", folder, "--outtype", "f32", "--outfile", str(output)]
        if "qwen3_5" in Path(folder, "config.json").read_text():
            sys.argv.append("--no-mtp")  # transformers saves no multi-token head
        script.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
