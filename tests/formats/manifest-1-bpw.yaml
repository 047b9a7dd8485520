# A budget of bits in version 1. Later releases must read this file as it is.
quantplan: 1
model: llama
type: int4
bpw: 12.5
