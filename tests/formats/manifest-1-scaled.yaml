# The keys of version 1 that manifest-1.yaml lacks. Later releases must read this file as it is.
quantplan: 1
model: llama
output: out/small/
parents: true
split_size: 1MB
format: safetensors
type: int4
quantize: true
mix_ratio: 0.25
mix_order: error
scheme: asymmetric
granularity: per_group
group_size: 32
double_quant: true
range: percentile
percentile: 99.9
awq_version: gemv
dtype: BF16
method: rtn
calibration: calibration.txt
samples: 8
family: none
lora:
- ./loras/a.safetensors:0.5
