quantplan_SOURCES += \
	ui/cli/arguments.c ui/cli/arguments.h \
	ui/cli/batch.c ui/cli/batch.h \
	ui/cli/command_calibrate.c \
	ui/cli/command_compare.c \
	ui/cli/command_inspect.c \
	ui/cli/command_llama_quantize.c \
	ui/cli/command_plan.c \
	ui/cli/command_planner.c \
	ui/cli/command_types.c \
	ui/cli/commands.h \
	ui/cli/complete.c \
	ui/cli/console.c ui/cli/console.h \
	ui/cli/help.c \
	ui/cli/main.c \
	ui/cli/meter.c ui/cli/meter.h \
	ui/cli/report.c ui/cli/report.h \
	ui/cli/report_budget.c ui/cli/report_budget.h \
	ui/cli/report_method.c ui/cli/report_method.h
