libengine_a_SOURCES += \
	src/format/cursor.c src/format/cursor.h \
	src/format/gguf_metadata.c src/format/gguf_metadata.h \
	src/format/gguf_put.h \
	src/format/gguf_read.c src/format/gguf_read.h \
	src/format/gguf_write.c src/format/gguf_write.h \
	src/format/header.c src/format/header.h \
	src/format/identify.c src/format/identify.h \
	src/format/imatrix.c src/format/imatrix.h \
	src/format/json_scan.c src/format/json_scan.h \
	src/format/reader_limits.h \
	src/format/safetensors_read.c src/format/safetensors_read.h \
	src/format/stored_tensor.h
