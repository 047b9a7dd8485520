libengine_a_SOURCES += \
	src/model/lora/lora.c src/model/lora/lora.h
