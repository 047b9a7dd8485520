# Version 1's keys for several outputs. Later releases must read this file as it is.
quantplan: 1
model: llama
output: m-{type}.gguf
shards: 2
reuse: earlier.gguf
type: Q4_K_M
also_type:
- Q5_K_M
- Q8_0
