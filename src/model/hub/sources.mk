libengine_a_SOURCES += \
	src/model/hub/hub_id.c src/model/hub/hub_id.h
