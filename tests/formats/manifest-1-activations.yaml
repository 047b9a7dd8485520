# Static activation scales in version 1. Later releases must read this file as it is.
quantplan: 1
model: llama
output: out/
type: int8
range: minmax
activations: static
samples: 1
