libengine_a_SOURCES += \
	src/model/layers/export_layers.c
