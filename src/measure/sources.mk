libengine_a_SOURCES += \
	src/measure/compare.c src/measure/compare.h \
	src/measure/encoding.c src/measure/encoding.h \
	src/measure/slices.c src/measure/slices.h \
	src/measure/stats.c src/measure/stats.h
