/* The portable rotated kernels with as many lanes as AVX-512 has, for any processor to run. */

#define KERNELS_COMPACT
#define LANES 16
#define KERNELS_WIDE
#include "quant/scaled/rotated/rotated_kernels.c"
