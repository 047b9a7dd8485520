# The keys of version 1 that stream, and that amend a GGUF file. Later releases must read this file
# as it is.
quantplan: 1
model: llama
output: pruned.gguf
type: Q4_0
imatrix: imatrix.gguf
stream: false
prune_layers: 0
override_kv:
- general.name=str:Mine
imatrix_only:
- ffn_
imatrix_skip:
- ffn_up
