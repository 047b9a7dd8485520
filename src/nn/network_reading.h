/* What network_new is made of: an export's settings and tensors, each checked as it is read. */
#pragma once

#include "nn/network.h"

/* The first problem is kept, and reading goes on harmlessly. */
typedef struct {
    Network *network;
    const char *architecture;
    const json_t *manners;
    GHashTable *unused; /* the tensors not yet claimed, by name */
    char *problem;
} Reading;

void reading_complain(Reading *reading, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Keys are without the architecture's name. */
size_t reading_count(Reading *reading, const char *key, size_t absent, size_t least, size_t most);
float reading_real(Reading *reading, const char *key, double absent);

bool reading_manner_is(const Reading *reading, const char *key, const char *word);
double reading_manner_number(const Reading *reading, const char *key);

/* NULL where there is no such tensor. `rows` is 0 for a vector. */
const ExportTensor *reading_claim_shaped(Reading *reading, const char *name, Shape wanted);
const ExportTensor *reading_claim(Reading *reading, const char *name, size_t rows, size_t columns);
NetworkModule reading_claim_module(Reading *reading, const char *name, size_t rows, size_t columns,
                                   bool required);
/* 0 where there is no such tensor. */
size_t reading_rows(const Reading *reading, const char *name);

/* In network_blocks.c. The second comes once the rest of the network is read. */
void reading_block_shapes(Reading *reading);
void reading_block_modules(Reading *reading);
