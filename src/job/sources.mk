libengine_a_SOURCES += \
	src/job/companions.c src/job/companions.h \
	src/job/costing.c \
	src/job/delivery.c src/job/delivery.h \
	src/job/folder.c src/job/folder.h \
	src/job/job.c src/job/job.h \
	src/job/trial.c src/job/trial.h \
	src/job/supply.c src/job/supply.h \
	src/job/survey.c src/job/survey.h \
	src/job/treatment.c src/job/treatment.h \
	src/job/output.c src/job/output.h \
	src/job/paths.c

unit_tests += tests/unit/test_folder
tests_unit_test_folder_SOURCES = tests/unit/test_folder.c $(scratch_sources)
