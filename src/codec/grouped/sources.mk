libengine_a_SOURCES += \
	src/codec/grouped/bit_stream.c src/codec/grouped/bit_stream.h \
	src/codec/grouped/double_quant.c src/codec/grouped/double_quant.h \
	src/codec/grouped/grouped.c src/codec/grouped/grouped.h \
	src/codec/grouped/histogram.c src/codec/grouped/histogram.h \
	src/codec/grouped/kernels/codes.h \
	src/codec/grouped/kernels/extremes.h \
	src/codec/grouped/kernels/group_kernels.h \
	src/codec/grouped/kernels/levels.h \
	src/codec/grouped/kernels/lines.h \
	src/codec/grouped/kernels/misses.h \
	src/codec/grouped/kernels/search.h \
	src/codec/grouped/kernels/starts.h \
	src/codec/grouped/kernels/window.h \
	src/codec/grouped/range.c src/codec/grouped/range.h \
	src/codec/grouped/rank.c src/codec/grouped/rank.h \
	src/codec/grouped/scheme.c src/codec/grouped/scheme.h \
	src/codec/grouped/survey.c src/codec/grouped/survey.h \
	src/codec/grouped/tables.c src/codec/grouped/tables.h

kernel_sources += src/codec/grouped/kernels/group_kernels.c

unit_tests += tests/unit/test_grouped_formulas tests/unit/test_grouped_ranges \
	tests/unit/test_grouped_bytes
trial_sources = tests/unit/grouped_trial.c tests/unit/grouped_trial.h
tests_unit_test_grouped_formulas_SOURCES = tests/unit/test_grouped_formulas.c $(trial_sources)
tests_unit_test_grouped_ranges_SOURCES = tests/unit/test_grouped_ranges.c $(trial_sources)
tests_unit_test_grouped_bytes_SOURCES = tests/unit/test_grouped_bytes.c \
	tests/unit/test_grouped_wide.c $(trial_sources)
# Its wide vectors are never passed to a function in another object.
tests_unit_test_grouped_bytes_CFLAGS = $(AM_CFLAGS) -Wno-psabi
