libengine_a_SOURCES += \
	src/model/hub/cache.c src/model/hub/cache.h \
	src/model/hub/client.c src/model/hub/client.h \
	src/model/hub/download.c src/model/hub/download.h \
	src/model/hub/environment.c src/model/hub/environment.h \
	src/model/hub/excerpts.c src/model/hub/excerpts.h \
	src/model/hub/fetch.c src/model/hub/fetch.h \
	src/model/hub/http.c src/model/hub/http.h \
	src/model/hub/hub_id.c src/model/hub/hub_id.h \
	src/model/hub/listing.c src/model/hub/listing.h \
	src/model/hub/pieces.c src/model/hub/pieces.h \
	src/model/hub/refusal.c src/model/hub/refusal.h \
	src/model/hub/repository.c src/model/hub/repository.h \
	src/model/hub/stream.c src/model/hub/stream.h \
	src/model/hub/watch.c src/model/hub/watch.h
