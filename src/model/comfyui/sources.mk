libengine_a_SOURCES += \
	src/model/comfyui/checkpoint.c src/model/comfyui/checkpoint.h \
	src/model/comfyui/export_comfyui.c \
	src/model/comfyui/family.c src/model/comfyui/family.h \
	src/model/comfyui/family_file.c src/model/comfyui/family_file.h
embedded_data += data/comfyui.json data/comfyui_families.json
