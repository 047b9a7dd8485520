libengine_a_SOURCES += \
	src/codec/grouped/bit_stream.h \
	src/codec/grouped/grouped.c src/codec/grouped/grouped.h \
	src/codec/grouped/survey.h
