/* A plan in another tool's terms, with what those cannot carry. */
#pragma once

#include "plan/layout/layout.h"

typedef struct {
    char *text;        /* opens with the losses, as comments */
    GPtrArray *losses; /* of phrases, as "--range entropy" */
} Translation;

typedef struct Translator Translator;

typedef struct {
    const char *name;
    const char *suffix; /* for its file */
    /* The text without its comments, as a new string. */
    char *(*write)(Translator *translator, GError **error);
} Dialect;

enum { DIALECT_COUNT = 3 };
extern const Dialect dialects[DIALECT_COUNT];

/* In any letter case. The error is STATUS_USAGE. */
const Dialect *dialect_named(const char *name, GError **error);

/* Paths in the text start from the current folder, as those tools take them. */
Translation *translation_new(const Layout *layout, const Dialect *dialect, GError **error);
void translation_free(Translation *translation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Translation, translation_free)
