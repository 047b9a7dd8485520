libengine_a_SOURCES += \
	src/codec/microscaled/microscaled.h \
	src/codec/microscaled/tensor_scale.c src/codec/microscaled/tensor_scale.h

kernel_sources += src/codec/microscaled/microscaled_kernels.c

unit_tests += tests/unit/test_microscaled
