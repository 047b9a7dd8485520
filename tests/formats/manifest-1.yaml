# The keys of version 1 that GGUF uses. Later releases must read this file as it is.
quantplan: 1
model: llama
output: small.gguf
format: gguf
type: Q3_K_M
pure: true
mix_ratio: 0.25
mix_type: Q5_K
mix_priority:
- gate_proj
- up_proj
method: imatrix
imatrix: imatrix.gguf
pre_tokenizer: smollm
exclude:
- lm_head
- re:layers\.1\..*k_proj
set:
- layers.[0-1].self_attn.q_proj: Q4_0
- '*.0.attn_q': Q8_0
