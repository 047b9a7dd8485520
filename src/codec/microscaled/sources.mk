libengine_a_SOURCES += src/codec/microscaled/microscaled.h

kernel_sources += src/codec/microscaled/microscaled_kernels.c

unit_tests += tests/unit/test_microscaled
