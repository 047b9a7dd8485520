libengine_a_SOURCES += \
	src/plan/aim.c src/plan/aim.h \
	src/plan/amend.c src/plan/amend.h \
	src/plan/budget.c src/plan/budget.h \
	src/plan/catalog.c src/plan/catalog.h \
	src/plan/catalog_names.c \
	src/plan/choose.c \
	src/plan/choose_budget.c \
	src/plan/choose_costs.c \
	src/plan/choose_ratio.c \
	src/plan/costs.c src/plan/costs.h \
	src/plan/cover.c src/plan/cover.h \
	src/plan/engines.c src/plan/engines.h \
	src/plan/footprint.c src/plan/footprint.h \
	src/plan/knapsack.c src/plan/knapsack.h \
	src/plan/layout.c src/plan/layout.h \
	src/plan/layout_auto.c \
	src/plan/layout_gguf.c \
	src/plan/layout_method.c \
	src/plan/layout_options.c \
	src/plan/layout_outcome.c \
	src/plan/layout_paths.c \
	src/plan/layout_safetensors.c \
	src/plan/layout_shards.c \
	src/plan/layout_steps.h \
	src/plan/layout_stream.c \
	src/plan/layout_vllm.c src/plan/layout_vllm.h \
	src/plan/layout_words.c \
	src/plan/manifest.h \
	src/plan/menu.c src/plan/menu.h \
	src/plan/mix.c src/plan/mix.h \
	src/plan/model_kind.c src/plan/model_kind.h \
	src/plan/namesakes.c src/plan/namesakes.h \
	src/plan/options.c src/plan/options.h \
	src/plan/outline.c src/plan/outline.h \
	src/plan/pattern.c src/plan/pattern.h \
	src/plan/plan.c src/plan/plan.h \
	src/plan/preset.c src/plan/preset.h \
	src/plan/preset_facts.c \
	src/plan/prior.c src/plan/prior.h \
	src/plan/rules.c src/plan/rules.h
embedded_data += data/engines.json data/model_kinds.json data/presets.json data/priors.json
unit_tests += tests/unit/test_budget tests/unit/test_knapsack
