# A multimodal model's projector in version 1. Later releases must read this file as it is.
quantplan: 1
model: multimodal
output: m.gguf
type: Q8_0
mmproj: Q4_0
