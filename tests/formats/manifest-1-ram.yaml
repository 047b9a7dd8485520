# Experts in system memory, in version 1. Later releases must read this file as it is.
quantplan: 1
model: mixture
format: gguf
fit: 64MiB
ram: 3MiB
context: 512
