quantplan_SOURCES += \
	ui/tui/planner.c ui/tui/planner.h
