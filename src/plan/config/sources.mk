libengine_a_SOURCES += \
	src/plan/config/document.c src/plan/config/document.h \
	src/plan/config/emit.c src/plan/config/emit.h \
	src/plan/config/entrenar_read.c \
	src/plan/config/entrenar_template.c \
	src/plan/config/entrenar_write.c \
	src/plan/config/foreign.c \
	src/plan/config/forms.h \
	src/plan/config/llama_command.h \
	src/plan/config/llama_command_plan.c \
	src/plan/config/llama_command_read.c \
	src/plan/config/llama_quantize_write.c \
	src/plan/config/manifest_read.c \
	src/plan/config/manifest_write.c \
	src/plan/config/oumi_read.c \
	src/plan/config/oumi_recipes.c src/plan/config/oumi_recipes.h \
	src/plan/config/oumi_write.c \
	src/plan/config/own_read.c \
	src/plan/config/reading.c src/plan/config/reading.h \
	src/plan/config/translation.c src/plan/config/translation.h \
	src/plan/config/translator.h

schemadir = $(pkgdatadir)
dist_schema_DATA = schema/quantplan.schema.json
embedded_data += data/llama_quantize.json
