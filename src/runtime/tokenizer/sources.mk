libengine_a_SOURCES += \
	src/runtime/tokenizer/added.c src/runtime/tokenizer/added.h \
	src/runtime/tokenizer/merger.c src/runtime/tokenizer/merger.h \
	src/runtime/tokenizer/splitter.c src/runtime/tokenizer/splitter.h \
	src/runtime/tokenizer/tokenizer.c src/runtime/tokenizer/tokenizer.h
