/* The portable kernels with as many lanes as AVX-512 has, for any processor to run. */

#define INLINE static inline /* compiles much faster */
#define LANES 16
#define KERNELS kernels_wide
#include "codec/kernels/kernels.c"
