libengine_a_SOURCES += \
	src/refine/activation_scales.c src/refine/activation_scales.h \
	src/refine/awq.c src/refine/awq.h \
	src/refine/awq_clipping.c src/refine/awq_clipping.h \
	src/refine/awq_scales.c src/refine/awq_scales.h \
	src/refine/awq_views.c src/refine/awq_views.h \
	src/refine/covariance.c src/refine/covariance.h \
	src/refine/folds.c src/refine/folds.h \
	src/refine/notebook.c src/refine/notebook.h \
	src/refine/refine.c src/refine/refine.h \
	src/refine/refinement.c src/refine/refinement.h \
	src/refine/rounder.c src/refine/rounder.h \
	src/refine/walk.c src/refine/walk.h
