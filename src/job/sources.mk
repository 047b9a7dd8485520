libengine_a_SOURCES += \
	src/job/job.c src/job/job.h \
	src/job/output.c src/job/output.h
