libengine_a_SOURCES += \
	src/model/coded_view.c src/model/coded_view.h \
	src/model/companion.c src/model/companion.h \
	src/model/demo.c src/model/demo.h \
	src/model/demo_weights.c src/model/demo_weights.h \
	src/model/dialects.c src/model/dialects.h \
	src/model/experts.c src/model/experts.h \
	src/model/fp8_stacks.c src/model/fp8_stacks.h \
	src/model/model.c src/model/model.h \
	src/model/open.c \
	src/model/prequantized.c src/model/prequantized.h \
	src/model/shard_index.c src/model/shard_index.h \
	src/model/shard_name.c src/model/shard_name.h \
	src/model/shard_set.c src/model/shard_set.h \
	src/model/side_scales.c src/model/side_scales.h \
	src/model/source.c src/model/source.h \
	src/model/source_gguf.c \
	src/model/source_safetensors.c \
	src/model/stale_sizes.c src/model/stale_sizes.h \
	src/model/stored_layers.c src/model/stored_layers.h \
	src/model/tied_head.c src/model/tied_head.h \
	src/model/tiled.c src/model/tiled.h \
	src/model/transforms.c src/model/transforms.h \
	src/model/unfused.c src/model/unfused.h \
	src/model/view.c src/model/view.h \
	src/model/wrappers.c src/model/wrappers.h

embedded_data += \
	data/awq.json \
	data/fused_experts.json \
	data/mlx.json \
	data/mlx_layouts.json \
	data/stale_sizes.json \
	data/tensor_scales.json

unit_tests += tests/unit/test_demo tests/unit/test_model
tests_unit_test_model_SOURCES = tests/unit/test_model.c $(scratch_sources)
