libengine_a_SOURCES += \
	src/codec/lattice/blocks_apart.h \
	src/codec/lattice/book_lattice.c src/codec/lattice/book_lattice.h \
	src/codec/lattice/group_search.h \
	src/codec/lattice/lattice.c src/codec/lattice/lattice.h \
	src/codec/lattice/lattice_kernels.h \
	src/codec/lattice/snapping.h \
	src/codec/lattice/vector_search.h
kernel_sources += src/codec/lattice/lattice_kernels.c src/codec/lattice/vector_search.c
