libengine_a_SOURCES += \
	src/model/export/architecture.c src/model/export/architecture.h \
	src/model/export/block_settings.c src/model/export/block_settings.h \
	src/model/export/block_shapes.c src/model/export/block_shapes.h \
	src/model/export/bpe_tables.c src/model/export/bpe_tables.h \
	src/model/export/chat_template.c src/model/export/chat_template.h \
	src/model/export/export.c src/model/export/export.h \
	src/model/export/framing.c src/model/export/framing.h \
	src/model/export/from_folder.c \
	src/model/export/from_tensors.c \
	src/model/export/front_matter.c src/model/export/front_matter.h \
	src/model/export/hyperparameters.c src/model/export/hyperparameters.h \
	src/model/export/model_card.c src/model/export/model_card.h \
	src/model/export/model_name.c src/model/export/model_name.h \
	src/model/export/pre_tokenizer.c src/model/export/pre_tokenizer.h \
	src/model/export/prune.c src/model/export/prune.h \
	src/model/export/ranked_tokens.c src/model/export/ranked_tokens.h \
	src/model/export/rope.c src/model/export/rope.h \
	src/model/export/sampling.c src/model/export/sampling.h \
	src/model/export/sentencepiece.c src/model/export/sentencepiece.h \
	src/model/export/settings.c src/model/export/settings.h \
	src/model/export/sources.h \
	src/model/export/special_tokens.c src/model/export/special_tokens.h \
	src/model/export/spellings.c src/model/export/spellings.h \
	src/model/export/stop_tokens.c src/model/export/stop_tokens.h \
	src/model/export/task.c src/model/export/task.h \
	src/model/export/tensor_map.c src/model/export/tensor_map.h \
	src/model/export/tensor_scales.c src/model/export/tensor_scales.h \
	src/model/export/tensor_table.c src/model/export/tensor_table.h \
	src/model/export/token.h \
	src/model/export/vocabulary.c src/model/export/vocabulary.h \
	src/model/export/vocabulary_added.c \
	src/model/export/vocabulary_export.c \
	src/model/export/vocabulary_reader.h

embedded_data += \
	data/architectures/gemma2.json \
	data/architectures/gemma3.json \
	data/architectures/gemma3_text.json \
	data/architectures/gemma4.json \
	data/architectures/gemma4_text.json \
	data/architectures/gemma4_unified.json \
	data/architectures/gemma4_unified_text.json \
	data/architectures/gpt2.json \
	data/architectures/granite.json \
	data/architectures/granitemoe.json \
	data/architectures/llama.json \
	data/architectures/mistral.json \
	data/architectures/mixtral.json \
	data/architectures/phi3.json \
	data/architectures/qwen2.json \
	data/architectures/qwen3.json \
	data/architectures/qwen3_5.json \
	data/architectures/qwen3_5_moe.json \
	data/architectures/qwen3_5_moe_text.json \
	data/architectures/qwen3_5_text.json \
	data/architectures/qwen3_moe.json \
	data/decoder.json \
	data/experts.json \
	data/pre_tokenizers.json \
	data/roles.json \
	data/tokenizers.json

unit_tests += tests/unit/test_export_views
