/* The files under data/, which are compiled into the program so that it runs from anywhere. */
#pragma once

#include <jansson.h>

typedef struct {
    const char *name; /* relative to data/ */
    const char *text;
} EmbeddedFile;

/* Ends with a row whose name is NULL. */
extern const EmbeddedFile embedded_files[];

/* A missing file is a bug, and aborts. */
const char *embedded_text(const char *name);

/* A new reference to the parsed file. One that is missing or malformed is a bug, and aborts. */
json_t *embedded_json(const char *name);
