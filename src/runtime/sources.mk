libengine_a_SOURCES += \
	src/runtime/attention.c src/runtime/attention.h \
	src/runtime/backward.c src/runtime/backward.h \
	src/runtime/block.c src/runtime/block.h \
	src/runtime/block_backward.c \
	src/runtime/block_inputs.c src/runtime/block_inputs.h \
	src/runtime/carried.c src/runtime/carried.h \
	src/runtime/delta_net.c src/runtime/delta_net.h \
	src/runtime/expert_products.c src/runtime/expert_products.h \
	src/runtime/feed.c src/runtime/feed.h \
	src/runtime/forecast.c src/runtime/forecast.h \
	src/runtime/forward.c src/runtime/forward.h \
	src/runtime/generate.c src/runtime/generate.h \
	src/runtime/kernels/delta_kernels.h \
	src/runtime/kernels/row_kernels.h \
	src/runtime/kernels/vectors.h \
	src/runtime/loss.c src/runtime/loss.h \
	src/runtime/matmul.c src/runtime/matmul.h \
	src/runtime/mixture.c src/runtime/mixture.h \
	src/runtime/mixture_backward.c src/runtime/mixture_backward.h \
	src/runtime/network.c src/runtime/network.h \
	src/runtime/network_blocks.c \
	src/runtime/network_reading.c src/runtime/network_reading.h \
	src/runtime/rotary.c src/runtime/rotary.h \
	src/runtime/runtime.c src/runtime/runtime.h \
	src/runtime/streams.c src/runtime/streams.h \
	src/runtime/weights.c src/runtime/weights.h
kernel_sources += src/runtime/kernels/delta_kernels.c src/runtime/kernels/row_kernels.c
unit_tests += tests/unit/test_backward tests/unit/test_forward tests/unit/test_matmul \
	tests/unit/test_row_kernels
include src/runtime/jinja/sources.mk
