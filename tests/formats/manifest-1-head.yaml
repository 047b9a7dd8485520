# A multi-token head in version 1. Later releases must read this file as it is.
quantplan: 1
model: demo
output: m.gguf
multi_token_head: false
