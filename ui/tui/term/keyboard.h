/* Turns what the terminal sends into events: keys, clicks and pasted text. */
#pragma once

#include "tui/term/keys.h"

/* The next event that is waiting; false if there is none. */
bool keyboard_read(KeyContext context, Event *event);
