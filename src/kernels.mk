# Each kernel has one source, compiled once for each instruction set. Only these objects get its flags.
noinst_LIBRARIES += libkernels_baseline.a
kernel_libraries = libkernels_baseline.a
libkernels_baseline_a_SOURCES = $(kernel_sources)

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
