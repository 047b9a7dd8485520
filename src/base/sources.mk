libengine_a_SOURCES += \
	src/base/checksum.c src/base/checksum.h \
	src/base/cpu.c src/base/cpu.h \
	src/base/digest.c src/base/digest.h \
	src/base/embedded.c src/base/embedded.h \
	src/base/input.c src/base/input.h \
	src/base/integers.h \
	src/base/machine.c src/base/machine.h \
	src/base/path.c src/base/path.h \
	src/base/progress.h \
	src/base/search.h \
	src/base/shape.c src/base/shape.h \
	src/base/spill.c src/base/spill.h \
	src/base/status.c src/base/status.h \
	src/base/text.c src/base/text.h \
	src/base/workers.c src/base/workers.h
