libengine_a_SOURCES += \
	src/runtime/jinja/builtins.c src/runtime/jinja/builtins.h \
	src/runtime/jinja/filters.c \
	src/runtime/jinja/jinja.h \
	src/runtime/jinja/lexer.c src/runtime/jinja/lexer.h \
	src/runtime/jinja/operators.c src/runtime/jinja/operators.h \
	src/runtime/jinja/parser.c \
	src/runtime/jinja/predicates.c \
	src/runtime/jinja/print.c src/runtime/jinja/print.h \
	src/runtime/jinja/render.c \
	src/runtime/jinja/strings.c \
	src/runtime/jinja/syntax.h \
	src/runtime/jinja/value.c src/runtime/jinja/value.h
