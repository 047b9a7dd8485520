libengine_a_SOURCES += \
	src/codec/codebook/book_decode.h \
	src/codec/codebook/book_encode.h \
	src/codec/codebook/codebook.c src/codec/codebook/codebook.h \
	src/codec/codebook/families.c src/codec/codebook/families.h \
	src/codec/codebook/nearest.h \
	src/codec/codebook/types/book_fields.h \
	src/codec/codebook/types/iq2_s.h \
	src/codec/codebook/types/iq2_xs.h \
	src/codec/codebook/types/iq2_xxs.h \
	src/codec/codebook/types/iq3_s.h \
	src/codec/codebook/types/iq3_xxs.h
embedded_data += data/codebooks.json

noticedir = $(docdir)
dist_notice_DATA = data/codebooks.LICENSE
