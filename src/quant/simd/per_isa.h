/* Names for tables of kernels whose source is compiled once for each instruction set. */
#pragma once

#include "base/cpu.h"

/* The name of this compilation's copy. */
#if defined(KERNELS_AVX512)
#define PER_ISA(name) name##_avx512
#elif defined(KERNELS_AVX2)
#define PER_ISA(name) name##_avx2
#elif defined(KERNELS_NEON)
#define PER_ISA(name) name##_neon
#elif defined(KERNELS_WIDE)
#define PER_ISA(name) name##_wide
#else
#define PER_ISA(name) name##_baseline
#endif

/* Every copy's name, for a declaration. */
#define EVERY_ISA(name) name##_baseline, name##_avx2, name##_avx512, name##_neon

/* The copy for an instruction set. */
#if defined(__x86_64__)
#define FOR_ISA(name, isa)                                                                         \
    ((isa) == ISA_AVX512 ? &name##_avx512 : (isa) == ISA_AVX2 ? &name##_avx2 : &name##_baseline)
#elif defined(__aarch64__)
#define FOR_ISA(name, isa) ((isa) == ISA_NEON ? &name##_neon : &name##_baseline)
#else
#define FOR_ISA(name, isa) ((void)(isa), &name##_baseline)
#endif
