libengine_a_SOURCES += \
	src/job/better_command.c src/job/better_command.h \
	src/job/companions.c src/job/companions.h \
	src/job/conversion.c src/job/conversion.h \
	src/job/costing.c \
	src/job/delivery.c src/job/delivery.h \
	src/job/fingerprint.c src/job/fingerprint.h \
	src/job/folder.c src/job/folder.h \
	src/job/inputs.c src/job/inputs.h \
	src/job/job.c src/job/job.h \
	src/job/journal.c src/job/journal.h \
	src/job/method_forecast.c src/job/method_forecast.h \
	src/job/model_files.c src/job/model_files.h \
	src/job/neighbours.c src/job/neighbours.h \
	src/job/next_command.c \
	src/job/output.c src/job/output.h \
	src/job/paths.c src/job/paths.h \
	src/job/placing.c src/job/placing.h \
	src/job/resume.c src/job/resume.h \
	src/job/reuse.c src/job/reuse.h \
	src/job/saving.c \
	src/job/scribe.c src/job/scribe.h \
	src/job/series.c src/job/series.h \
	src/job/settling.c \
	src/job/site.c src/job/site.h \
	src/job/slice_output.c src/job/slice_output.h \
	src/job/stage.c src/job/stage.h \
	src/job/supply.c src/job/supply.h \
	src/job/survey.c src/job/survey.h \
	src/job/treatment.c src/job/treatment.h \
	src/job/trial.c src/job/trial.h

unit_tests += tests/unit/test_journal
embedded_data += data/model_files.json
