quantplan_SOURCES += \
	ui/tui/action_bargains.c \
	ui/tui/action_budget.c \
	ui/tui/action_gauge.c \
	ui/tui/action_help.c \
	ui/tui/action_option.c \
	ui/tui/action_pick.c \
	ui/tui/action_run.c \
	ui/tui/action_survey.c \
	ui/tui/action_write.c \
	ui/tui/actions.c ui/tui/actions.h \
	ui/tui/alternatives.c ui/tui/alternatives.h \
	ui/tui/app.c ui/tui/app.h \
	ui/tui/chrome.h \
	ui/tui/chrome_footer.c \
	ui/tui/chrome_header.c \
	ui/tui/conversion.c ui/tui/conversion.h \
	ui/tui/destination.c ui/tui/destination.h \
	ui/tui/detail.c ui/tui/detail.h \
	ui/tui/dial.c ui/tui/dial.h \
	ui/tui/dialogs.c ui/tui/dialogs.h \
	ui/tui/draft.c ui/tui/draft.h \
	ui/tui/draw.c ui/tui/draw.h \
	ui/tui/errand.c ui/tui/errand.h \
	ui/tui/field.c ui/tui/field.h \
	ui/tui/figure_text.c ui/tui/figure_text.h \
	ui/tui/folder_names.c ui/tui/folder_names.h \
	ui/tui/gauge.c ui/tui/gauge.h \
	ui/tui/grid.c ui/tui/grid.h \
	ui/tui/heat.c ui/tui/heat.h \
	ui/tui/keyboard.c ui/tui/keyboard.h \
	ui/tui/keys.c ui/tui/keys.h \
	ui/tui/layer_table.c ui/tui/layer_table.h \
	ui/tui/list.c ui/tui/list.h \
	ui/tui/page.c ui/tui/page.h \
	ui/tui/planner.c ui/tui/planner.h \
	ui/tui/plot.c ui/tui/plot.h \
	ui/tui/prompt.c \
	ui/tui/recent.c ui/tui/recent.h \
	ui/tui/screen_layers.c \
	ui/tui/screen_manifest.c \
	ui/tui/screen_map.c \
	ui/tui/screen_settings.c \
	ui/tui/screen_tradeoffs.c \
	ui/tui/selection.c ui/tui/selection.h \
	ui/tui/snapshot.c ui/tui/snapshot.h \
	ui/tui/sources_found.c ui/tui/sources_found.h \
	ui/tui/surveyor.c ui/tui/surveyor.h \
	ui/tui/terminal.c ui/tui/terminal.h \
	ui/tui/terminal_type.c ui/tui/terminal_type.h \
	ui/tui/theme.c ui/tui/theme.h \
	ui/tui/tree.c ui/tui/tree.h \
	ui/tui/type_menu.c ui/tui/type_menu.h \
	ui/tui/waiting.c ui/tui/waiting.h \
	ui/tui/workspace.c ui/tui/workspace.h \
	ui/tui/workspace_prediction.c \
	ui/tui/workspace_totals.c
