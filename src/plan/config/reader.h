/* What the readers of every form share: turning fields into a plan's values, and saying what is
 * wrong with a field or why it is passed over. A `node` that is NULL is a field left out, which
 * changes nothing and is no mistake. */
#pragma once

#include "plan/config/yaml_tree.h"
#include "plan/plan.h"

/* A field that has no effect here. */
typedef struct {
    const char *prefix;
    const YamlNode *key;
} IgnoredField;

typedef struct {
    Plan *plan;
    GPtrArray *warnings;
    GArray *ignored; /* of IgnoredField */
} ConfigReader;

/* The keys of a mapping, each list separated by spaces. */
typedef struct {
    const char *prefix;  /* that leads to the mapping, as "model." */
    const char *read;    /* by the caller */
    const char *ignored; /* reported as having no effect */
    const char *skipped; /* about something other than quantization */
    bool open; /* other keys have no effect either, unless they are misspellings of those that are
                  read */
} YamlSection;

/* Checks that the node is a mapping, with no unknown key and none twice. */
bool reader_section(ConfigReader *reader, const YamlNode *node, const YamlSection *section,
                    GError **error);

/* Notes that the field, if it is there, has no effect. */
void reader_ignore(ConfigReader *reader, const YamlNode *map, const char *prefix, const char *key);
/* Gathers those fields into one warning. */
void reader_report_ignored(ConfigReader *reader);

void reader_warn(ConfigReader *reader, const YamlNode *node, const char *id, const char *format,
                 ...) G_GNUC_PRINTF(4, 5);

/* Gives the option a value that follows from the node, and is in its standard spelling. */
void reader_put(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text);
/* The same, for text that has to be checked. */
bool reader_set(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text,
                GError **error);
/* The same, for the node's own text. */
bool reader_take(ConfigReader *reader, OptionId option, const YamlNode *node, GError **error);

/* Checks that the node is text of a sane length; `wanted` says what may stand there. */
bool field_is_text(const YamlNode *node, const char *wanted, GError **error);
bool field_boolean(const YamlNode *node, bool *flag, GError **error);
bool field_integer(const YamlNode *node, int min, int max, int *number, GError **error);
/* Finds the node's text in a list ended by NULL. `what` is as in "'x' is not a scheme". */
bool field_word(const YamlNode *node, const char *what, const char *const *words, size_t *index,
                GError **error);

/* A list's items, or a single value as a list of one. */
size_t field_item_count(const YamlNode *node);
const YamlNode *field_item(const YamlNode *node, size_t index);

/* For the other tools' forms: a path as they take it, from the current folder. */
bool foreign_set_path(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text,
                      GError **error);
/* The output, which is created as needed: a folder, unless it is named as a file of weights. */
bool foreign_set_output(ConfigReader *reader, const YamlNode *node, const char *path,
                        GError **error);
/* A float type by one of PyTorch's names, or auto. */
bool foreign_take_dtype(ConfigReader *reader, const YamlNode *node, GError **error);

/* Each reads one of those forms. `root` is a mapping. */
bool entrenar_read(ConfigReader *reader, const YamlNode *root, GError **error);
bool oumi_read(ConfigReader *reader, const YamlNode *root, GError **error);
