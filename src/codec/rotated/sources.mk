libengine_a_SOURCES += \
	src/codec/rotated/grid_search.h \
	src/codec/rotated/rotated.c src/codec/rotated/rotated.h \
	src/codec/rotated/rotated_kernels.h \
	src/codec/rotated/rotation.h \
	src/codec/rotated/row_refit.h \
	src/codec/rotated/row_search.h \
	src/codec/rotated/row_sums.h
kernel_sources += src/codec/rotated/rotated_kernels.c

unit_tests += tests/unit/test_rotated
tests_unit_test_rotated_SOURCES = tests/unit/test_rotated.c tests/unit/test_rotated_wide.c
# Its wide vectors are never passed to a function in another object.
tests_unit_test_rotated_CFLAGS = $(AM_CFLAGS) -Wno-psabi
