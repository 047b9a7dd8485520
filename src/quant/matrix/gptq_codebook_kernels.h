/* What gptq_codebook_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "quant/matrix/matrix_kernels.h"

typedef struct {
    /* Rounds a group of a codebook type, whose octets are whole and in order, under so many
     * multiples of its unit, and keeps the best. */
    void (*search)(const GptqGroup *group, size_t tries);
} VectorSearch;

extern const VectorSearch EVERY_ISA(vector_search);
