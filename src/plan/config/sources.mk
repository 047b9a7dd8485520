libengine_a_SOURCES += \
	src/plan/config/manifest_read.c \
	src/plan/config/manifest_write.c
