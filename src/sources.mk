# These are compiled for each instruction set; see kernels.mk.
kernel_sources = \
	src/nn/kernels/delta_kernels.c \
	src/nn/kernels/row_kernels.c \
	src/nn/kernels/scan_kernels.c \
	src/quant/ggml/ggml_kernels.c \
	src/quant/low_rank_kernels.c \
	src/quant/matrix/gptq_codebook_kernels.c \
	src/quant/matrix/matrix_kernels.c \
	src/quant/scaled/groups/group_kernels.c \
	src/quant/scaled/microscaled_kernels.c \
	src/quant/scaled/rotated/rotated_kernels.c

libengine_a_SOURCES += \
	src/base/cache.c src/base/cache.h \
	src/base/checksum.c src/base/checksum.h \
	src/base/cpu.c src/base/cpu.h \
	src/base/embedded.c src/base/embedded.h \
	src/base/input.c src/base/input.h \
	src/base/input_limits.h \
	src/base/integers.h \
	src/base/json.c src/base/json.h \
	src/base/json_scan.c src/base/json_scan.h \
	src/base/machine.c src/base/machine.h \
	src/base/path.c src/base/path.h \
	src/base/progress.h \
	src/base/shape.c src/base/shape.h \
	src/base/spill.c src/base/spill.h \
	src/base/status.c src/base/status.h \
	src/base/text.c src/base/text.h \
	src/base/workers.c src/base/workers.h

libengine_a_SOURCES += \
	src/calib/block_walk.c src/calib/block_walk.h \
	src/calib/calibration.c src/calib/calibration.h \
	src/calib/checkpoint.c src/calib/checkpoint.h \
	src/calib/data/chat_format.c src/calib/data/chat_format.h \
	src/calib/data/corpus.c src/calib/data/corpus.h \
	src/calib/data/corpus_text.c src/calib/data/corpus_text.h \
	src/calib/data/csv_records.c \
	src/calib/data/data_file.c src/calib/data/data_file.h \
	src/calib/data/example.c src/calib/data/example.h \
	src/calib/data/generated_text.c src/calib/data/generated_text.h \
	src/calib/data/json_records.c \
	src/calib/data/messages.c src/calib/data/messages.h \
	src/calib/data/records.h \
	src/calib/importance_matrix.c src/calib/importance_matrix.h \
	src/calib/sensitivity/cost_estimator.c src/calib/sensitivity/cost_estimator.h \
	src/calib/sensitivity/fisher.c src/calib/sensitivity/fisher.h \
	src/calib/sensitivity/sensitivity.c src/calib/sensitivity/sensitivity.h \
	src/calib/store.c src/calib/store.h

libengine_a_SOURCES += \
	src/container/container.c src/container/container.h \
	src/container/cursor.c src/container/cursor.h \
	src/container/gguf/metadata.c src/container/gguf/metadata.h \
	src/container/gguf/put.h \
	src/container/gguf/read.c src/container/gguf/read.h \
	src/container/gguf/write.c src/container/gguf/write.h \
	src/container/header.c src/container/header.h \
	src/container/imatrix.c src/container/imatrix.h \
	src/container/local_paths.c src/container/local_paths.h \
	src/container/safetensors/read.c src/container/safetensors/read.h \
	src/container/safetensors/write.c src/container/safetensors/write.h \
	src/container/stored_tensor.h \
	src/container/tensor_name.c src/container/tensor_name.h \
	src/container/zero_runs.c src/container/zero_runs.h

libengine_a_SOURCES += \
	src/encode/cache_key.c src/encode/cache_key.h \
	src/encode/encoder.c src/encode/encoder.h \
	src/encode/encoding.c src/encode/encoding.h \
	src/encode/error_stats.c src/encode/error_stats.h \
	src/encode/grid_sample.c src/encode/grid_sample.h \
	src/encode/quantized_model.c src/encode/quantized_model.h \
	src/encode/round_trip.c src/encode/round_trip.h \
	src/encode/row_sample.c src/encode/row_sample.h \
	src/encode/slices.c src/encode/slices.h \
	src/encode/small_lora.c src/encode/small_lora.h \
	src/encode/type_slot.h

libengine_a_SOURCES += \
	src/eval/compare.c src/eval/compare.h \
	src/eval/kld.c src/eval/kld.h \
	src/eval/measurements.c src/eval/measurements.h \
	src/eval/preview.c src/eval/preview.h

libengine_a_SOURCES += \
	src/export/comfyui/checkpoint.c src/export/comfyui/checkpoint.h \
	src/export/comfyui/export_comfyui.c src/export/comfyui/export_comfyui.h \
	src/export/comfyui/export_comfyui_gguf.c \
	src/export/comfyui/family.c src/export/comfyui/family.h \
	src/export/export.c src/export/export.h \
	src/export/gguf/architecture.c src/export/gguf/architecture.h \
	src/export/gguf/block_attention.c src/export/gguf/block_attention.h \
	src/export/gguf/block_configs.c src/export/gguf/block_configs.h \
	src/export/gguf/convert.c \
	src/export/gguf/dense_modules.c src/export/gguf/dense_modules.h \
	src/export/gguf/fp4_blocks.c src/export/gguf/fp4_blocks.h \
	src/export/gguf/general.c src/export/gguf/general.h \
	src/export/gguf/hyperparameters.c \
	src/export/gguf/layer_types.c src/export/gguf/layer_types.h \
	src/export/gguf/lone_encoder.c src/export/gguf/lone_encoder.h \
	src/export/gguf/model_card.c src/export/gguf/model_card.h \
	src/export/gguf/nearest_family.c src/export/gguf/nearest_family.h \
	src/export/gguf/pooling.h \
	src/export/gguf/projector/projector.c src/export/gguf/projector/projector.h \
	src/export/gguf/projector/tower.c src/export/gguf/projector/tower.h \
	src/export/gguf/prune.c src/export/gguf/prune.h \
	src/export/gguf/rope/rope.c src/export/gguf/rope/rope.h \
	src/export/gguf/rope/scalings.c \
	src/export/gguf/steps.h \
	src/export/gguf/task.c src/export/gguf/task.h \
	src/export/gguf/tensor_scales.c src/export/gguf/tensor_scales.h \
	src/export/gguf/tensor_table.c src/export/gguf/tensor_table.h \
	src/export/gguf/tensors/integer_tensors.c src/export/gguf/tensors/integer_tensors.h \
	src/export/gguf/tensors/rearrange.c src/export/gguf/tensors/rearrange.h \
	src/export/gguf/tensors/rule_source.c src/export/gguf/tensors/rule_source.h \
	src/export/gguf/tensors/source_tensors.c src/export/gguf/tensors/source_tensors.h \
	src/export/gguf/tensors/tensor_map.c \
	src/export/gguf/tokenizer/added_tokens.c \
	src/export/gguf/tokenizer/after_lora.c \
	src/export/gguf/tokenizer/bpe_tables.c src/export/gguf/tokenizer/bpe_tables.h \
	src/export/gguf/tokenizer/character_map.c src/export/gguf/tokenizer/character_map.h \
	src/export/gguf/tokenizer/chat_template.c src/export/gguf/tokenizer/chat_template.h \
	src/export/gguf/tokenizer/keys.c src/export/gguf/tokenizer/keys.h \
	src/export/gguf/tokenizer/pre_tokenizer.c src/export/gguf/tokenizer/pre_tokenizer.h \
	src/export/gguf/tokenizer/sentencepiece.c src/export/gguf/tokenizer/sentencepiece.h \
	src/export/gguf/tokenizer/special_tokens.c \
	src/export/gguf/tokenizer/stop_tokens.c \
	src/export/gguf/tokenizer/tiktoken.c src/export/gguf/tokenizer/tiktoken.h \
	src/export/gguf/tokenizer/token.h \
	src/export/gguf/tokenizer/unigram.c \
	src/export/gguf/tokenizer/vocabulary.c src/export/gguf/tokenizer/vocabulary.h \
	src/export/gguf/tokenizer/wordpiece.c \
	src/export/gguf/unchanged.c src/export/gguf/unchanged.h \
	src/export/hf/dialects.c \
	src/export/hf/engine_config.c \
	src/export/hf/engines.c src/export/hf/engines.h \
	src/export/hf/export_hf.c \
	src/export/settings.c src/export/settings.h

libengine_a_SOURCES += \
	src/formats/awq.c src/formats/awq.h \
	src/formats/awq_layouts.c \
	src/formats/bitsandbytes.c \
	src/formats/comfyui.c src/formats/comfyui.h \
	src/formats/comfyui_read.c \
	src/formats/compressed_tensors.c src/formats/compressed_tensors.h \
	src/formats/compressed_tensors_config.c \
	src/formats/compressed_tensors_read.c \
	src/formats/format.c src/formats/format.h \
	src/formats/gptq_read.c \
	src/formats/mlx.c \
	src/formats/module_names.c src/formats/module_names.h \
	src/formats/mxfp4_stacks.c \
	src/formats/own_layout.c \
	src/formats/parts.c src/formats/parts.h \
	src/formats/storage.c src/formats/storage.h

libengine_a_SOURCES += \
	src/hub/cache.c src/hub/cache.h \
	src/hub/client.c src/hub/client.h \
	src/hub/download.c src/hub/download.h \
	src/hub/environment.c src/hub/environment.h \
	src/hub/http.c src/hub/http.h \
	src/hub/hub_id.c src/hub/hub_id.h \
	src/hub/listing.c src/hub/listing.h \
	src/hub/range_cache.c src/hub/range_cache.h \
	src/hub/repository.c src/hub/repository.h \
	src/hub/stream.c src/hub/stream.h \
	src/hub/stream_file.c src/hub/stream_file.h \
	src/hub/watch.c src/hub/watch.h

libengine_a_SOURCES += \
	src/job/conversion.c src/job/conversion.h \
	src/job/job.c src/job/job.h \
	src/job/measure.c \
	src/job/method_forecast.c src/job/method_forecast.h \
	src/job/method_run.c src/job/method_run.h \
	src/job/next_command.c \
	src/job/output/atomic_file.c src/job/output/atomic_file.h \
	src/job/output/companions.c src/job/output/companions.h \
	src/job/output/file_map.c src/job/output/file_map.h \
	src/job/output/fingerprint.c src/job/output/fingerprint.h \
	src/job/output/folder.c src/job/output/folder.h \
	src/job/output/inputs.c src/job/output/inputs.h \
	src/job/output/journal.c src/job/output/journal.h \
	src/job/output/model_files.c src/job/output/model_files.h \
	src/job/output/other_shards.c src/job/output/other_shards.h \
	src/job/output/path_checks.c \
	src/job/output/paths.c src/job/output/paths.h \
	src/job/output/resume.c src/job/output/resume.h \
	src/job/output/reuse.c src/job/output/reuse.h \
	src/job/output/staging.c src/job/output/staging.h \
	src/job/output/writer.c src/job/output/writer.h \
	src/job/outputs.c \
	src/job/projector_output.c src/job/projector_output.h \
	src/job/quick_kld.c src/job/quick_kld.h \
	src/job/saving.c

libengine_a_SOURCES += \
	src/methods/activation_scales.c src/methods/activation_scales.h \
	src/methods/awq/awq.c src/methods/awq/awq.h \
	src/methods/awq/clipping.c src/methods/awq/clipping.h \
	src/methods/awq/folds.c src/methods/awq/folds.h \
	src/methods/awq/scales.c src/methods/awq/scales.h \
	src/methods/gptq/cholesky.c src/methods/gptq/cholesky.h \
	src/methods/gptq/damped_cholesky.c src/methods/gptq/damped_cholesky.h \
	src/methods/gptq/gptq.c src/methods/gptq/gptq.h \
	src/methods/gptq/gradient_stats.c src/methods/gptq/gradient_stats.h \
	src/methods/gptq/matrix.c src/methods/gptq/matrix.h \
	src/methods/gptq/precomputed_codes.c src/methods/gptq/precomputed_codes.h \
	src/methods/gptq/routed.c src/methods/gptq/routed.h \
	src/methods/gptq/solver.c src/methods/gptq/solver.h \
	src/methods/gptq/teacher_student.c src/methods/gptq/teacher_student.h \
	src/methods/hessian.c src/methods/hessian.h \
	src/methods/method.c src/methods/method.h \
	src/methods/qat/params.c src/methods/qat/params.h \
	src/methods/qat/qat.c src/methods/qat/qat.h \
	src/methods/refinement.c src/methods/refinement.h

libengine_a_SOURCES += \
	src/model/architecture.c src/model/architecture.h \
	src/model/companion.c src/model/companion.h \
	src/model/description_schema.c src/model/description_schema.h \
	src/model/dialects.c src/model/dialects.h \
	src/model/experts.c src/model/experts.h \
	src/model/fetch.c src/model/fetch.h \
	src/model/layer_roles.c src/model/layer_roles.h \
	src/model/lora/adapter.c src/model/lora/adapter.h \
	src/model/lora/changes.c src/model/lora/changes.h \
	src/model/lora/config.c src/model/lora/config.h \
	src/model/lora/factor.c src/model/lora/factor.h \
	src/model/lora/heads.c src/model/lora/heads.h \
	src/model/lora/in_folder.c \
	src/model/lora/lora.c src/model/lora/lora.h \
	src/model/lora/merged.c src/model/lora/merged.h \
	src/model/lora/names.c src/model/lora/names.h \
	src/model/lora/target_parameters.c src/model/lora/target_parameters.h \
	src/model/lora/targets.c src/model/lora/targets.h \
	src/model/lora/tokenizer_files.c src/model/lora/tokenizer_files.h \
	src/model/model.c src/model/model.h \
	src/model/shard_name.c src/model/shard_name.h \
	src/model/side_scales.c src/model/side_scales.h \
	src/model/source/demo.c src/model/source/demo.h \
	src/model/source/fp8_blocks.c src/model/source/fp8_blocks.h \
	src/model/source/gguf.c \
	src/model/source/mistral_native.c src/model/source/mistral_native.h \
	src/model/source/open.c \
	src/model/source/prequantized.c src/model/source/prequantized.h \
	src/model/source/quantized_layers.c \
	src/model/source/safetensors.c \
	src/model/source/shard_set.c src/model/source/shard_set.h \
	src/model/source/source.h \
	src/model/source/stale_sizes.c \
	src/model/source/wrappers.c src/model/source/wrappers.h \
	src/model/tied_head.c src/model/tied_head.h \
	src/model/user_description.c src/model/user_description.h \
	src/model/view.c src/model/view.h \
	src/model/views/concatenate.c src/model/views/concatenate.h \
	src/model/views/regroup.c src/model/views/regroup.h \
	src/model/views/strided.c src/model/views/strided.h \
	src/model/views/transforms.c src/model/views/transforms.h \
	src/model/views/transposed.c

libengine_a_SOURCES += \
	src/nn/activations.c src/nn/activations.h \
	src/nn/backward.c src/nn/backward.h \
	src/nn/buffer_plan.c \
	src/nn/forecast.c src/nn/forecast.h \
	src/nn/forward.c src/nn/forward.h \
	src/nn/generate.c src/nn/generate.h \
	src/nn/graph.c src/nn/graph.h \
	src/nn/hidden_state.c src/nn/hidden_state.h \
	src/nn/inference_memory.c src/nn/inference_memory.h \
	src/nn/jinja/builtins.c src/nn/jinja/builtins.h \
	src/nn/jinja/filters.c \
	src/nn/jinja/jinja.h \
	src/nn/jinja/lexer.c \
	src/nn/jinja/operators.c src/nn/jinja/operators.h \
	src/nn/jinja/parser.c \
	src/nn/jinja/predicates.c \
	src/nn/jinja/print.c src/nn/jinja/print.h \
	src/nn/jinja/render.c \
	src/nn/jinja/strings.c \
	src/nn/jinja/syntax.h \
	src/nn/jinja/value.c src/nn/jinja/value.h \
	src/nn/kernels/delta_kernels.h \
	src/nn/kernels/row_kernels.h \
	src/nn/kernels/scan_kernels.h \
	src/nn/kernels/vectors.h \
	src/nn/layers/attention.c \
	src/nn/layers/compressed_attention.c \
	src/nn/layers/connections.c src/nn/layers/connections.h \
	src/nn/layers/feed_forward.c \
	src/nn/layers/gated_delta_net.c \
	src/nn/layers/indexer.c src/nn/layers/indexer.h \
	src/nn/layers/kimi_delta_attention.c \
	src/nn/layers/latent_attention.c \
	src/nn/layers/layers.c src/nn/layers/layers.h \
	src/nn/layers/mamba2.c \
	src/nn/layers/multi_token_head.c src/nn/layers/multi_token_head.h \
	src/nn/layers/ngram_embedding.c \
	src/nn/layers/short_convolution.c \
	src/nn/loader.c src/nn/loader.h \
	src/nn/logits.c src/nn/logits.h \
	src/nn/loss.c src/nn/loss.h \
	src/nn/matmul.c src/nn/matmul.h \
	src/nn/network.c src/nn/network.h \
	src/nn/ops/attention.c \
	src/nn/ops/compressed_attention.c \
	src/nn/ops/compression.h \
	src/nn/ops/indexer.c \
	src/nn/ops/linear.c \
	src/nn/ops/next_token.c \
	src/nn/ops/ngrams.c src/nn/ops/ngrams.h \
	src/nn/ops/op.h \
	src/nn/ops/ops.h \
	src/nn/ops/pool.c \
	src/nn/ops/recurrent.c \
	src/nn/ops/rope.c src/nn/ops/rope.h \
	src/nn/ops/router.c \
	src/nn/ops/rowwise.c \
	src/nn/ops/selective_scan.c \
	src/nn/ops/stream_linear.c \
	src/nn/ops/stream_softmax.c src/nn/ops/stream_softmax.h \
	src/nn/ops/streams.c src/nn/ops/streams.h \
	src/nn/pass.c src/nn/pass.h \
	src/nn/pooling.c src/nn/pooling.h \
	src/nn/routing.c src/nn/routing.h \
	src/nn/runtime.c src/nn/runtime.h \
	src/nn/tokenizer/bpe.c src/nn/tokenizer/bpe.h \
	src/nn/tokenizer/pre_tokenizer.c src/nn/tokenizer/pre_tokenizer.h \
	src/nn/tokenizer/string_index.c src/nn/tokenizer/string_index.h \
	src/nn/tokenizer/tokenizer.c src/nn/tokenizer/tokenizer.h \
	src/nn/tokenizer/unigram.c src/nn/tokenizer/unigram.h \
	src/nn/tokenizer/wordpiece.c src/nn/tokenizer/wordpiece.h \
	src/nn/weights.c src/nn/weights.h

libengine_a_SOURCES += \
	src/plan/catalog.c src/plan/catalog.h \
	src/plan/config/entrenar_read.c \
	src/plan/config/entrenar_write.c \
	src/plan/config/llama_command.h \
	src/plan/config/llama_command_plan.c \
	src/plan/config/llama_command_read.c \
	src/plan/config/llama_quantize_write.c \
	src/plan/config/manifest.h \
	src/plan/config/manifest_read.c \
	src/plan/config/manifest_write.c \
	src/plan/config/oumi_read.c \
	src/plan/config/oumi_recipes.c src/plan/config/oumi_recipes.h \
	src/plan/config/oumi_write.c \
	src/plan/config/reader.c src/plan/config/reader.h \
	src/plan/config/translation.c src/plan/config/translation.h \
	src/plan/config/translator.h \
	src/plan/config/yaml_emit.c src/plan/config/yaml_emit.h \
	src/plan/config/yaml_tree.c src/plan/config/yaml_tree.h \
	src/plan/layout/engine_limits.c \
	src/plan/layout/engines.c src/plan/layout/engines.h \
	src/plan/layout/explain.c \
	src/plan/layout/gguf.c \
	src/plan/layout/layout.c src/plan/layout/layout.h \
	src/plan/layout/method.c \
	src/plan/layout/model_kind.c src/plan/layout/model_kind.h \
	src/plan/layout/name_collisions.c src/plan/layout/name_collisions.h \
	src/plan/layout/option_effects.c \
	src/plan/layout/projector.c \
	src/plan/layout/shards.c \
	src/plan/layout/steps.h \
	src/plan/layout/warnings.c \
	src/plan/options/gguf_overrides.c src/plan/options/gguf_overrides.h \
	src/plan/options/options.c src/plan/options/options.h \
	src/plan/options/pattern.c src/plan/options/pattern.h \
	src/plan/plan.c src/plan/plan.h \
	src/plan/resolved_target.c src/plan/resolved_target.h \
	src/plan/select/budget.c src/plan/select/budget.h \
	src/plan/select/by_ratio.c \
	src/plan/select/by_rules.c \
	src/plan/select/candidates.c src/plan/select/candidates.h \
	src/plan/select/costs.c src/plan/select/costs.h \
	src/plan/select/knapsack.c src/plan/select/knapsack.h \
	src/plan/select/mix.c src/plan/select/mix.h \
	src/plan/select/preset.c src/plan/select/preset.h \
	src/plan/select/preset_facts.c \
	src/plan/select/rule_editing.c src/plan/select/rule_editing.h \
	src/plan/tensor_tree.c src/plan/tensor_tree.h

libengine_a_SOURCES += \
	src/quant/codec.c src/quant/codec.h \
	src/quant/ggml/blocks.h \
	src/quant/ggml/codebook/codebook.c src/quant/ggml/codebook/codebook.h \
	src/quant/ggml/codebook/decode.h \
	src/quant/ggml/codebook/encode.h \
	src/quant/ggml/codebook/layouts.h \
	src/quant/ggml/codebook/nearest.h \
	src/quant/ggml/encode.h \
	src/quant/ggml/fields.h \
	src/quant/ggml/fit.h \
	src/quant/ggml/ggml_kernels.h \
	src/quant/ggml/recipe.h \
	src/quant/ggml/rounding.h \
	src/quant/ggml/scales.h \
	src/quant/ggml/tile.h \
	src/quant/ggml/types/decoded_only.h \
	src/quant/ggml/types/iq4_nl.h \
	src/quant/ggml/types/iq4_xs.h \
	src/quant/ggml/types/mxfp4.h \
	src/quant/ggml/types/nvfp4.h \
	src/quant/ggml/types/q2_k.h \
	src/quant/ggml/types/q3_k.h \
	src/quant/ggml/types/q4_0.h \
	src/quant/ggml/types/q4_1.h \
	src/quant/ggml/types/q4_k.h \
	src/quant/ggml/types/q5_0.h \
	src/quant/ggml/types/q5_1.h \
	src/quant/ggml/types/q5_k.h \
	src/quant/ggml/types/q6_k.h \
	src/quant/ggml/types/q8_0.h \
	src/quant/ggml/types/recipes.h \
	src/quant/grid.c src/quant/grid.h \
	src/quant/low_rank.h \
	src/quant/matrix/codebook_matrix.c \
	src/quant/matrix/gptq_group.h \
	src/quant/matrix/matrix_kernels.h \
	src/quant/matrix/quantized_matrix.c src/quant/matrix/quantized_matrix.h \
	src/quant/on_grid/grid_fit.c src/quant/on_grid/grid_fit.h \
	src/quant/on_grid/keep_blocks.c \
	src/quant/on_grid/keep_grid.h \
	src/quant/on_grid/keep_groups.c \
	src/quant/on_grid/small_delta.c src/quant/on_grid/small_delta.h \
	src/quant/on_grid/tensor_grid.c \
	src/quant/scaled/bit_stream.c src/quant/scaled/bit_stream.h \
	src/quant/scaled/bnb_levels.c src/quant/scaled/bnb_levels.h \
	src/quant/scaled/groups/double_quant.c \
	src/quant/scaled/groups/error_sums.h \
	src/quant/scaled/groups/groups.c src/quant/scaled/groups/groups.h \
	src/quant/scaled/groups/levels.h \
	src/quant/scaled/groups/search.h \
	src/quant/scaled/histogram.c src/quant/scaled/histogram.h \
	src/quant/scaled/microscaled.h \
	src/quant/scaled/range.c src/quant/scaled/range.h \
	src/quant/scaled/range_observer.c src/quant/scaled/range_observer.h \
	src/quant/scaled/rotated/hadamard.h \
	src/quant/scaled/rotated/rotated.c src/quant/scaled/rotated/rotated.h \
	src/quant/scaled/rotated/rotated_kernels.h \
	src/quant/scaled/rotated/row_search.h \
	src/quant/scaled/rotated/two_level_search.h \
	src/quant/scaled/tensor_scale.c src/quant/scaled/tensor_scale.h \
	src/quant/scheme.c src/quant/scheme.h \
	src/quant/simd/e2m1.h \
	src/quant/simd/float8.h \
	src/quant/simd/floats.h \
	src/quant/simd/lanes.h \
	src/quant/simd/per_isa.h \
	src/quant/type.c src/quant/type.h
