# A budget of bytes in version 1. Later releases must read this file as it is.
quantplan: 1
model: llama
format: gguf
size: 700kB
