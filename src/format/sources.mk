libengine_a_SOURCES += \
	src/format/cursor.c src/format/cursor.h \
	src/format/gguf_metadata.c src/format/gguf_metadata.h \
	src/format/gguf_put.h \
	src/format/gguf_read.c src/format/gguf_read.h \
	src/format/gguf_write.c src/format/gguf_write.h \
	src/format/header.c src/format/header.h \
	src/format/identify.c src/format/identify.h \
	src/format/imatrix.c src/format/imatrix.h \
	src/format/imatrix_write.c src/format/imatrix_write.h \
	src/format/json_limits.c src/format/json_limits.h \
	src/format/json_members.c src/format/json_members.h \
	src/format/json_scan.c src/format/json_scan.h \
	src/format/local_paths.c src/format/local_paths.h \
	src/format/reader_limits.h \
	src/format/safetensors_read.c src/format/safetensors_read.h \
	src/format/safetensors_write.c src/format/safetensors_write.h \
	src/format/storage.c src/format/storage.h \
	src/format/stored_tensor.h \
	src/format/tensor_name.c src/format/tensor_name.h \
	src/format/zero_runs.c src/format/zero_runs.h

unit_tests += tests/unit/test_gguf tests/unit/test_imatrix tests/unit/test_safetensors
tests_unit_test_gguf_SOURCES = tests/unit/test_gguf.c $(scratch_sources)
tests_unit_test_imatrix_SOURCES = tests/unit/test_imatrix.c $(scratch_sources)
tests_unit_test_safetensors_SOURCES = tests/unit/test_safetensors.c $(scratch_sources)
