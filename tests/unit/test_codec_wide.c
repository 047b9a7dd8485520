/* The portable kernels with as many lanes as AVX-512 has, for any processor to run. */

/* No vector is passed to a function in another object. */
#pragma GCC diagnostic ignored "-Wpsabi"

#define LANES 16
#define KERNELS kernels_wide
#include "codec/kernels/kernels.c"
