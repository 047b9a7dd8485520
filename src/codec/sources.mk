libengine_a_SOURCES += \
	src/codec/blocks.h \
	src/codec/codec.c src/codec/codec.h \
	src/codec/coding.c src/codec/coding.h \
	src/codec/grid/grid_fit.c src/codec/grid/grid_fit.h \
	src/codec/grid/grid_survey.c src/codec/grid/grid_survey.h \
	src/codec/grid/keep_blocks.c src/codec/grid/keep_blocks.h \
	src/codec/grid/keep_coded.c src/codec/grid/keep_coded.h \
	src/codec/grid/light_change.c src/codec/grid/light_change.h \
	src/codec/grid/quant_grid.c src/codec/grid/quant_grid.h \
	src/codec/type.c src/codec/type.h

# These are compiled for each instruction set, and only their objects get its flags.
kernel_sources = src/codec/kernels/kernels.c
include src/codec/codebook/sources.mk
include src/codec/grouped/sources.mk
include src/codec/lattice/sources.mk
include src/codec/microscaled/sources.mk
include src/codec/product/sources.mk
include src/codec/rotated/sources.mk

noinst_LIBRARIES += libkernels_baseline.a
kernel_libraries += libkernels_baseline.a
libkernels_baseline_a_SOURCES = \
	src/codec/kernels/coarse_steps.h \
	src/codec/kernels/costs.h \
	src/codec/kernels/e2m1.h \
	src/codec/kernels/encode.h \
	src/codec/kernels/fit_line.h \
	src/codec/kernels/fit_step.h \
	src/codec/kernels/fit_units.h \
	src/codec/kernels/float8.h \
	src/codec/kernels/floats.h \
	src/codec/kernels/kernels.h \
	src/codec/kernels/lanes.h \
	src/codec/kernels/pack.h \
	src/codec/kernels/per_isa.h \
	src/codec/kernels/recipe.h \
	src/codec/kernels/rounding.h \
	src/codec/kernels/scales.h \
	src/codec/kernels/tile.h \
	src/codec/kernels/types/fields.h \
	src/codec/kernels/types/iq4_nl.h \
	src/codec/kernels/types/iq4_xs.h \
	src/codec/kernels/types/mxfp4.h \
	src/codec/kernels/types/nvfp4.h \
	src/codec/kernels/types/q2_k.h \
	src/codec/kernels/types/q3_k.h \
	src/codec/kernels/types/q4_0.h \
	src/codec/kernels/types/q4_1.h \
	src/codec/kernels/types/q4_k.h \
	src/codec/kernels/types/q5_0.h \
	src/codec/kernels/types/q5_1.h \
	src/codec/kernels/types/q5_k.h \
	src/codec/kernels/types/q6_k.h \
	src/codec/kernels/types/q8_0.h \
	src/codec/kernels/types/recipes.h \
	src/codec/kernels/unpack.h \
	$(kernel_sources)

if X86_64
noinst_LIBRARIES += libkernels_avx2.a libkernels_avx512.a
kernel_libraries += libkernels_avx2.a libkernels_avx512.a
libkernels_avx2_a_SOURCES = $(kernel_sources)
libkernels_avx2_a_CFLAGS = $(AM_CFLAGS) -DKERNELS_AVX2 -mavx2 -mf16c
libkernels_avx512_a_SOURCES = $(kernel_sources)
libkernels_avx512_a_CFLAGS = $(AM_CFLAGS) -DKERNELS_AVX512 \
	-mavx512f -mavx512bw -mavx512dq -mavx512vl
endif

if AARCH64
noinst_LIBRARIES += libkernels_neon.a
kernel_libraries += libkernels_neon.a
libkernels_neon_a_SOURCES = $(kernel_sources)
libkernels_neon_a_CFLAGS = $(AM_CFLAGS) -DKERNELS_NEON
endif

unit_tests += tests/unit/test_codec_types tests/unit/test_codec_floats \
	tests/unit/test_codec_blocks tests/unit/test_codec_bytes
tests_unit_test_codec_bytes_SOURCES = tests/unit/test_codec_bytes.c tests/unit/test_codec_wide.c
# Its wide vectors are never passed to a function in another object.
tests_unit_test_codec_bytes_CFLAGS = $(AM_CFLAGS) -Wno-psabi
