/* Owns the terminal: sets it up, waits on it, and restores it on every way out. */
#pragma once

#include "base/status.h"

bool terminal_open(GError **error);
void terminal_close(void);

/* Whoever writes a byte to it ends a terminal_wait. */
int terminal_wake_descriptor(void);

/* Sleeps until input, a resize, a signal or a wake, or for some milliseconds (-1 is for ever). */
void terminal_wait(int timeout);

/* The signal that asked the program to end, or 0. A terminal that has gone counts as SIGHUP. */
int terminal_signal(void);
