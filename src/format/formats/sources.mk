libengine_a_SOURCES += \
	src/format/formats/awq.c \
	src/format/formats/awq_config.c src/format/formats/awq_config.h \
	src/format/formats/awq_layouts.c src/format/formats/awq_layouts.h \
	src/format/formats/bitsandbytes.c src/format/formats/bitsandbytes.h \
	src/format/formats/bitsandbytes_read.c \
	src/format/formats/comfyui.c src/format/formats/comfyui.h \
	src/format/formats/comfyui_nvfp4.c \
	src/format/formats/comfyui_read.c \
	src/format/formats/compressed_tensors.c src/format/formats/compressed_tensors.h \
	src/format/formats/compressed_tensors_config.c \
	src/format/formats/compressed_tensors_e2m1.c \
	src/format/formats/compressed_tensors_read.c \
	src/format/formats/compressed_tensors_unpack.c \
	src/format/formats/e2m1_parts.c src/format/formats/e2m1_parts.h \
	src/format/formats/format.c src/format/formats/format.h \
	src/format/formats/mlx.c \
	src/format/formats/module_names.c src/format/formats/module_names.h \
	src/format/formats/parts.c src/format/formats/parts.h \
	src/format/formats/safetensors.c \
	src/format/formats/safetensors_marker.c src/format/formats/safetensors_marker.h

embedded_data += data/compressed_tensors.json data/module_names.json data/vllm.json
