libengine_a_SOURCES += \
	src/model/lora/adapter.c src/model/lora/adapter.h \
	src/model/lora/canonical_names.c src/model/lora/canonical_names.h \
	src/model/lora/changes.c src/model/lora/changes.h \
	src/model/lora/classifier_head.c src/model/lora/classifier_head.h \
	src/model/lora/factor.c src/model/lora/factor.h \
	src/model/lora/gguf_tokenizer.c src/model/lora/gguf_tokenizer.h \
	src/model/lora/in_folder.c \
	src/model/lora/leftovers.c src/model/lora/leftovers.h \
	src/model/lora/lora.c src/model/lora/lora.h \
	src/model/lora/lora_config.c src/model/lora/lora_config.h \
	src/model/lora/merged.c src/model/lora/merged.h \
	src/model/lora/parameters.c src/model/lora/parameters.h \
	src/model/lora/renames.c src/model/lora/renames.h \
	src/model/lora/targets.c src/model/lora/targets.h \
	src/model/lora/tied_output.c src/model/lora/tied_output.h \
	src/model/lora/tokenizer_files.c src/model/lora/tokenizer_files.h \
	src/model/lora/vocabulary_size.c src/model/lora/vocabulary_size.h

embedded_data += data/lora_keys.json data/lora_modules.json data/lora_renames.json

unit_tests += tests/unit/test_lora
tests_unit_test_lora_SOURCES = tests/unit/test_lora.c $(scratch_sources)
