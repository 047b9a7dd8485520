libengine_a_SOURCES += \
	src/model/comfyui/export_comfyui.c
