/* Chooses the entry of terminfo to draw with. */
#pragma once

/* TERM, unless terminfo lacks it and has a type that the terminal emulates. Newer terminals bring
 * their own entries, which a server or a container seldom has. NULL if TERM is not set. */
const char *terminal_type(void);
