# What several folders' tests share.
scratch_sources = tests/unit/scratch.c tests/unit/scratch.h

unit_tests += tests/unit/test_mix tests/unit/test_pattern tests/unit/test_stats tests/unit/test_text \
	tests/unit/test_large_tensor tests/unit/test_machine tests/unit/test_rules
tests_unit_test_large_tensor_SOURCES = tests/unit/test_large_tensor.c $(scratch_sources)
tests_unit_test_machine_SOURCES = tests/unit/test_machine.c $(scratch_sources)
