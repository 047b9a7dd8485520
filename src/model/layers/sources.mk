libengine_a_SOURCES += \
	src/model/layers/export_layers.c \
	src/model/layers/layer_config.c src/model/layers/layer_config.h \
	src/model/layers/layer_dialects.c src/model/layers/layer_dialects.h \
	src/model/layers/layer_experts.c src/model/layers/layer_experts.h \
	src/model/layers/layer_fusion.c src/model/layers/layer_fusion.h \
	src/model/layers/layer_order.c src/model/layers/layer_order.h \
	src/model/layers/layer_readers.c src/model/layers/layer_readers.h \
	src/model/layers/layer_roles.c src/model/layers/layer_roles.h \
	src/model/layers/layer_target.c src/model/layers/layer_target.h \
	src/model/layers/layer_ties.c src/model/layers/layer_ties.h

embedded_data += data/layers.json
