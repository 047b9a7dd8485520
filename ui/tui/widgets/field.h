/* A line of text being edited. */
#pragma once

#include "tui/term/draw.h"

typedef struct {
    GString *text;
    size_t caret;   /* in bytes */
    bool suggested; /* the text is a suggestion, which typing replaces */
} TextField;

void field_start(TextField *field, const char *suggestion);
void field_clear(TextField *field);
void field_set(TextField *field, const char *text);

/* False if the event is no edit. */
bool field_edit(TextField *field, Event event);
/* Takes the rest of the pen's row, and puts the cursor there. */
void field_draw(const TextField *field, Pen *pen);

/* Completes the path as far as it is certain. Returns the possibilities, as a new string. */
char *field_complete_path(TextField *field);
