# A budget of memory in version 1. Later releases must read this file as it is.
quantplan: 1
model: llama
format: gguf
fit: 64MiB
context: 512
cache_type: q8_0
method: best
effort: 2
samples: 1
