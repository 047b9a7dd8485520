# What is compiled into the program.
embedded_data += \
	data/awq.json \
	data/codebooks.json \
	data/comfyui.json \
	data/comfyui_families.json \
	data/comfyui_gguf.json \
	data/compressed_tensors.json \
	data/decoder.json \
	data/description_schema.json \
	data/engines.json \
	data/experts.json \
	data/fused_experts.json \
	data/indexer.json \
	data/kimi_delta.json \
	data/layers.json \
	data/llama_quantize.json \
	data/lora_keys.json \
	data/lora_modules.json \
	data/lora_renames.json \
	data/mamba2.json \
	data/mistral_native.json \
	data/mlx.json \
	data/mlx_layouts.json \
	data/model_files.json \
	data/model_kinds.json \
	data/module_names.json \
	data/pre_tokenizers.json \
	data/presets.json \
	data/priors.json \
	data/roles.json \
	data/sigmoid_experts.json \
	data/stale_sizes.json \
	data/tensor_scales.json \
	data/tokenizers.json \
	data/trial_chats.json \
	data/vllm.json

embedded_data += \
	data/architectures/bert.json \
	data/architectures/camembert.json \
	data/architectures/cohere2.json \
	data/architectures/deepseek_v3.json \
	data/architectures/deepseek_v4.json \
	data/architectures/gemma2.json \
	data/architectures/gemma3.json \
	data/architectures/gemma3_text.json \
	data/architectures/gemma4.json \
	data/architectures/gemma4_text.json \
	data/architectures/gemma4_unified.json \
	data/architectures/gemma4_unified_text.json \
	data/architectures/glm4.json \
	data/architectures/glm4_moe.json \
	data/architectures/glm4_moe_lite.json \
	data/architectures/glm5_next.json \
	data/architectures/glm5_next_text.json \
	data/architectures/glm_moe_dsa.json \
	data/architectures/gpt2.json \
	data/architectures/gpt_neox.json \
	data/architectures/gpt_oss.json \
	data/architectures/granite.json \
	data/architectures/granitemoe.json \
	data/architectures/granitemoehybrid.json \
	data/architectures/idefics3.json \
	data/architectures/kimi_k2.json \
	data/architectures/kimi_k25.json \
	data/architectures/kimi_k3.json \
	data/architectures/lfm2.json \
	data/architectures/lfm2_moe.json \
	data/architectures/lfm3.json \
	data/architectures/llama.json \
	data/architectures/llama4.json \
	data/architectures/llama4_text.json \
	data/architectures/llava.json \
	data/architectures/mimo_v2_flash.json \
	data/architectures/minimax_m2.json \
	data/architectures/ministral3.json \
	data/architectures/mistral.json \
	data/architectures/mistral3.json \
	data/architectures/mixtral.json \
	data/architectures/modernbert.json \
	data/architectures/mt5.json \
	data/architectures/muse_glimmer.json \
	data/architectures/nemotron_h.json \
	data/architectures/nomic_bert.json \
	data/architectures/olmo2.json \
	data/architectures/olmo3.json \
	data/architectures/phi3.json \
	data/architectures/qwen2.json \
	data/architectures/qwen2_5_vl.json \
	data/architectures/qwen2_moe.json \
	data/architectures/qwen3.json \
	data/architectures/qwen3_5.json \
	data/architectures/qwen3_5_moe.json \
	data/architectures/qwen3_5_moe_text.json \
	data/architectures/qwen3_5_text.json \
	data/architectures/qwen3_moe.json \
	data/architectures/qwen3_next.json \
	data/architectures/qwen3_vl.json \
	data/architectures/qwen3_vl_moe.json \
	data/architectures/qwen4_exp.json \
	data/architectures/qwen4_exp_text.json \
	data/architectures/roberta.json \
	data/architectures/smollm3.json \
	data/architectures/smolvlm.json \
	data/architectures/spark2_5.json \
	data/architectures/t5.json \
	data/architectures/umt5.json \
	data/architectures/xlm-roberta.json

embedded_data += \
	data/projectors/gemma3.json \
	data/projectors/gemma4_audio.json \
	data/projectors/gemma4_unified_audio.json \
	data/projectors/gemma4_unified_vision.json \
	data/projectors/gemma4_vision.json \
	data/projectors/idefics3.json \
	data/projectors/mistral3.json \
	data/projectors/pixtral.json \
	data/projectors/qwen2_5_vl.json \
	data/projectors/qwen3_5.json \
	data/projectors/qwen3_vl.json \
	data/projectors/qwen_vl.json \
	data/projectors/siglip.json \
	data/projectors/vision.json

embedded_data += \
	data/text/default.txt
