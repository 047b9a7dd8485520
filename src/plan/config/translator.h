/* What the writers of other tools' forms share. An option that the plan states, and that has an
 * effect, is reported as lost unless the writer accounts for it. */
#pragma once

#include "plan/config/translation.h"

struct Translator {
    const Layout *layout;
    bool accounted[OPTION_COUNT];
    GPtrArray *losses;
};

char *entrenar_write(Translator *translator, GError **error);
char *oumi_write(Translator *translator, GError **error);
char *llama_quantize_write(Translator *translator, GError **error);

/* The value that the option has in the end, stated or not, as a new string; or "none". */
char *translator_value(const Translator *translator, OptionId option);
/* Accounts for an option that the form carries, and returns its stated value, or NULL. */
const char *translator_carry(Translator *translator, OptionId option);
/* Accounts for an option that the form fixes at `theirs`, a loss unless that is the plan's. */
void translator_assume(Translator *translator, OptionId option, const char *theirs);
void translator_lose(Translator *translator, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Sets a path in a YAML form's mapping, unless it is not UTF-8. */
bool translator_set_path(json_t *map, const char *key, const char *path, GError **error);

/* For the forms that have one type and a list of what it spares: that list, as a new array. It
 * holds modules' names, and what `spell` makes of those exclusions that use no more than `*`.
 * Accounts for exclusions, rules and the mixed ratio. */
json_t *translator_spared(Translator *translator, char *(*spell)(const char *glob, size_t matches));
