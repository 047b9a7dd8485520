libengine_a_SOURCES += \
	src/codec/rotated/rotated.c src/codec/rotated/rotated.h
