quantplan_SOURCES += \
	ui/cli/arguments.c ui/cli/arguments.h \
	ui/cli/batch.c ui/cli/batch.h \
	ui/cli/command_calibrate.c \
	ui/cli/command_compare.c \
	ui/cli/command_inspect.c \
	ui/cli/command_llama_quantize.c \
	ui/cli/command_plan.c \
	ui/cli/command_types.c \
	ui/cli/commands.h \
	ui/cli/complete.c \
	ui/cli/console.c ui/cli/console.h \
	ui/cli/help.c \
	ui/cli/main.c \
	ui/cli/meter.c ui/cli/meter.h \
	ui/cli/report.c ui/cli/report.h

quantplan_SOURCES += \
	ui/session/alternatives.c ui/session/alternatives.h \
	ui/session/autosave.c ui/session/autosave.h \
	ui/session/budget_slider.c ui/session/budget_slider.h \
	ui/session/conversion_task.c ui/session/conversion_task.h \
	ui/session/cost_task.c ui/session/cost_task.h \
	ui/session/kld_task.c ui/session/kld_task.h \
	ui/session/snapshot.c ui/session/snapshot.h \
	ui/session/source_list.c ui/session/source_list.h \
	ui/session/task.c ui/session/task.h \
	ui/session/totals.c \
	ui/session/workspace.c ui/session/workspace.h

quantplan_SOURCES += \
	ui/tui/actions/actions.c ui/tui/actions/actions.h \
	ui/tui/actions/budget.c \
	ui/tui/actions/measure.c \
	ui/tui/actions/open.c \
	ui/tui/actions/option.c \
	ui/tui/actions/run.c \
	ui/tui/actions/selection.c ui/tui/actions/selection.h \
	ui/tui/actions/upgrades.c \
	ui/tui/actions/write.c \
	ui/tui/app.c ui/tui/app.h \
	ui/tui/planner.c ui/tui/planner.h \
	ui/tui/screens/chrome.c ui/tui/screens/chrome.h \
	ui/tui/screens/detail.c ui/tui/screens/detail.h \
	ui/tui/screens/layer_tree.c ui/tui/screens/layer_tree.h \
	ui/tui/screens/layers.c \
	ui/tui/screens/manifest.c \
	ui/tui/screens/map.c \
	ui/tui/screens/map_heat.c ui/tui/screens/map_heat.h \
	ui/tui/screens/settings.c \
	ui/tui/screens/tradeoffs.c \
	ui/tui/term/draw.c ui/tui/term/draw.h \
	ui/tui/term/keys.c ui/tui/term/keys.h \
	ui/tui/term/terminal.c ui/tui/term/terminal.h \
	ui/tui/term/theme.c ui/tui/term/theme.h \
	ui/tui/widgets/dialogs.c ui/tui/widgets/dialogs.h \
	ui/tui/widgets/field.c ui/tui/widgets/field.h \
	ui/tui/widgets/list.c ui/tui/widgets/list.h \
	ui/tui/widgets/loss_text.c ui/tui/widgets/loss_text.h \
	ui/tui/widgets/number_text.c ui/tui/widgets/number_text.h \
	ui/tui/widgets/page.c ui/tui/widgets/page.h \
	ui/tui/widgets/plot.c ui/tui/widgets/plot.h \
	ui/tui/widgets/prompt.c \
	ui/tui/widgets/waiting.c ui/tui/widgets/waiting.h
