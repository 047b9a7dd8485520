libengine_a_SOURCES += \
	src/measure/bookmark.c src/measure/bookmark.h \
	src/measure/cache.c src/measure/cache.h \
	src/measure/calibration.c src/measure/calibration.h \
	src/measure/compare.c src/measure/compare.h \
	src/measure/corpus.c src/measure/corpus.h \
	src/measure/corpus_text.c src/measure/corpus_text.h \
	src/measure/curvature.c src/measure/curvature.h \
	src/measure/divergence.c src/measure/divergence.h \
	src/measure/encoder.c src/measure/encoder.h \
	src/measure/encoding.c src/measure/encoding.h \
	src/measure/error_sum.c src/measure/error_sum.h \
	src/measure/expert_curvature.c src/measure/expert_curvature.h \
	src/measure/figures.c src/measure/figures.h \
	src/measure/importance.c src/measure/importance.h \
	src/measure/outcome.c src/measure/outcome.h \
	src/measure/own_text.c src/measure/own_text.h \
	src/measure/preview.c src/measure/preview.h \
	src/measure/pricing.c src/measure/pricing.h \
	src/measure/ration.c src/measure/ration.h \
	src/measure/sample.c src/measure/sample.h \
	src/measure/sensitivity.c src/measure/sensitivity.h \
	src/measure/loose_scales.c src/measure/loose_scales.h \
	src/measure/slices.c src/measure/slices.h \
	src/measure/stats.c src/measure/stats.h \
	src/measure/walk.c src/measure/walk.h
embedded_data += data/text/default.txt
libengine_a_SOURCES += src/measure/grid_sample.h src/measure/round_trip.c src/measure/round_trip.h src/measure/light_adapter.h
libengine_a_SOURCES += src/measure/infinities.c src/measure/infinities.h
libengine_a_SOURCES += src/measure/grid_sample.c src/measure/light_adapter.c
include src/measure/dataset/sources.mk
