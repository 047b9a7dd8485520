fuzz_sources = tests/fuzz/fuzz.h tests/fuzz/harness.c tests/fuzz/fuzz_caches.c \
	tests/fuzz/fuzz_datasets.c tests/fuzz/fuzz_descriptions.c \
	tests/fuzz/fuzz_journal.c tests/fuzz/fuzz_models.c tests/fuzz/fuzz_plans.c tests/fuzz/fuzz_tables.c

unit_tests += tests/fuzz/replay
tests_fuzz_replay_SOURCES = tests/fuzz/replay.c $(fuzz_sources)

# Only tests/fuzz/run builds this, with clang.
EXTRA_PROGRAMS = tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = tests/fuzz/libfuzzer.c $(fuzz_sources)
tests_fuzz_fuzzer_LDFLAGS = -fsanitize=fuzzer

fuzz_data = tests/fuzz/corpus tests/fuzz/run tests/fuzz/seeds.py
