libengine_a_SOURCES += \
	src/codec/product/product.c src/codec/product/product.h \
	src/codec/product/product_kernels.h
kernel_sources += src/codec/product/product_kernels.c
