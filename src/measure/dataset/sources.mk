libengine_a_SOURCES += \
	src/measure/dataset/chat_format.c src/measure/dataset/chat_format.h \
	src/measure/dataset/csv_records.c \
	src/measure/dataset/data_file.c src/measure/dataset/data_file.h \
	src/measure/dataset/data_folder.c src/measure/dataset/data_folder.h \
	src/measure/dataset/example.c src/measure/dataset/example.h \
	src/measure/dataset/json_records.c \
	src/measure/dataset/messages.c src/measure/dataset/messages.h \
	src/measure/dataset/records.h
embedded_data += data/trial_chats.json
