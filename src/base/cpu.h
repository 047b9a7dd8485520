/* The instruction sets that kernels are built for, and which of them this machine runs. */
#pragma once

#include "base/status.h"

typedef enum { ISA_BASELINE, ISA_AVX2, ISA_AVX512, ISA_NEON, ISA_COUNT } Isa;

const char *isa_name(Isa isa);
bool isa_available(Isa isa);
Isa isa_best(void);

/* Fails for an unknown name, and for a set that this machine lacks. */
bool isa_parse(const char *name, Isa *isa, GError **error);
