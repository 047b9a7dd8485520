/* The reader of each form of configuration. `root` is a mapping. */
#pragma once

#include "plan/config/reader.h"

bool own_read(ConfigReader *reader, const YamlNode *root, GError **error);
bool entrenar_read(ConfigReader *reader, const YamlNode *root, GError **error);
bool oumi_read(ConfigReader *reader, const YamlNode *root, GError **error);

/* For the other tools' forms: a path as they take it, from the current folder. */
bool foreign_set_path(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text,
                      GError **error);
/* The output, which is created as needed: a folder, unless it is named as a file of weights. */
bool foreign_set_output(ConfigReader *reader, const YamlNode *node, const char *path,
                        GError **error);
/* A float type by one of PyTorch's names, or auto. */
bool foreign_take_dtype(ConfigReader *reader, const YamlNode *node, GError **error);

/* The node's text with entrenar's {{ name }} and the like filled in, as a new string. */
char *entrenar_expand(const YamlNode *node, const YamlNode *root, GError **error);
