unit_tests += \
	tests/unit/test_backward \
	tests/unit/test_budget \
	tests/unit/test_codec_blocks \
	tests/unit/test_codec_bytes \
	tests/unit/test_codec_floats \
	tests/unit/test_codec_types \
	tests/unit/test_demo \
	tests/unit/test_descriptions \
	tests/unit/test_export_views \
	tests/unit/test_forward \
	tests/unit/test_gguf \
	tests/unit/test_gptq \
	tests/unit/test_grouped_bytes \
	tests/unit/test_grouped_formulas \
	tests/unit/test_grouped_ranges \
	tests/unit/test_imatrix \
	tests/unit/test_job \
	tests/unit/test_journal \
	tests/unit/test_knapsack \
	tests/unit/test_large_tensor \
	tests/unit/test_lora \
	tests/unit/test_machine \
	tests/unit/test_matmul \
	tests/unit/test_microscaled \
	tests/unit/test_mix \
	tests/unit/test_model \
	tests/unit/test_ops \
	tests/unit/test_pattern \
	tests/unit/test_rotated \
	tests/unit/test_row_kernels \
	tests/unit/test_rules \
	tests/unit/test_safetensors \
	tests/unit/test_stats \
	tests/unit/test_text

# Tests that write files.
scratch_sources = tests/unit/scratch.c tests/unit/scratch.h
tests_unit_test_gguf_SOURCES = tests/unit/test_gguf.c $(scratch_sources)
tests_unit_test_imatrix_SOURCES = tests/unit/test_imatrix.c $(scratch_sources)
tests_unit_test_job_SOURCES = tests/unit/test_job.c $(scratch_sources)
tests_unit_test_large_tensor_SOURCES = tests/unit/test_large_tensor.c $(scratch_sources)
tests_unit_test_lora_SOURCES = tests/unit/test_lora.c $(scratch_sources)
tests_unit_test_machine_SOURCES = tests/unit/test_machine.c $(scratch_sources)
tests_unit_test_model_SOURCES = tests/unit/test_model.c $(scratch_sources)
tests_unit_test_safetensors_SOURCES = tests/unit/test_safetensors.c $(scratch_sources)

random_tensor_sources = tests/unit/random_tensors.c tests/unit/random_tensors.h
tests_unit_test_backward_SOURCES = tests/unit/test_backward.c $(random_tensor_sources)
tests_unit_test_ops_SOURCES = tests/unit/test_ops.c $(random_tensor_sources)

trial_sources = tests/unit/grouped_trial.c tests/unit/grouped_trial.h
tests_unit_test_grouped_formulas_SOURCES = tests/unit/test_grouped_formulas.c $(trial_sources)
tests_unit_test_grouped_ranges_SOURCES = tests/unit/test_grouped_ranges.c $(trial_sources)

# These also compile the kernels with wide vectors, which are never passed to another object.
tests_unit_test_codec_bytes_SOURCES = tests/unit/test_codec_bytes.c tests/unit/test_codec_wide.c
tests_unit_test_codec_bytes_CFLAGS = $(AM_CFLAGS) -Wno-psabi
tests_unit_test_grouped_bytes_SOURCES = tests/unit/test_grouped_bytes.c \
	tests/unit/test_grouped_wide.c $(trial_sources)
tests_unit_test_grouped_bytes_CFLAGS = $(AM_CFLAGS) -Wno-psabi
tests_unit_test_rotated_SOURCES = tests/unit/test_rotated.c tests/unit/test_rotated_wide.c
tests_unit_test_rotated_CFLAGS = $(AM_CFLAGS) -Wno-psabi
