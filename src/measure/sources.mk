libengine_a_SOURCES += \
	src/measure/compare.c src/measure/compare.h \
	src/measure/corpus.c src/measure/corpus.h \
	src/measure/corpus_text.c src/measure/corpus_text.h \
	src/measure/divergence.c src/measure/divergence.h \
	src/measure/encoder.c src/measure/encoder.h \
	src/measure/encoding.c src/measure/encoding.h \
	src/measure/error_sum.c src/measure/error_sum.h \
	src/measure/figures.c src/measure/figures.h \
	src/measure/outcome.c src/measure/outcome.h \
	src/measure/preview.c src/measure/preview.h \
	src/measure/ration.c src/measure/ration.h \
	src/measure/sample.c src/measure/sample.h \
	src/measure/slices.c src/measure/slices.h \
	src/measure/stats.c src/measure/stats.h
embedded_data += data/text/default.txt
