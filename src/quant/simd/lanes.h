/* Vectors of LANES numbers, and the only code that differs between instruction sets.
 *
 * Every operation treats each lane alone and is exactly rounded, so a result depends on neither
 * the instruction set nor LANES. C's operators work on these types; a comparison gives a mask of
 * all ones or all zeros, and a cast keeps the bits. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The build defines one of these three, or none. The portable code takes any multiple of 4. */
#if defined(KERNELS_AVX512)
#include <immintrin.h>
#define LANES 16
#define X86(name) _mm512_##name
#elif defined(KERNELS_AVX2)
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
#elif defined(KERNELS_NEON)
#include <arm_neon.h>
#define LANES 4
#elif !defined(LANES)
#define LANES 4
#if defined(__SSE2__)
#include <emmintrin.h>
#define X86(name) _mm_##name
#endif
#endif

/* Builds that only check the kernels compile much faster without the inlining and unrolling. */
#if defined(KERNELS_COMPACT) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE static inline
#define UNROLLED
#define IN_FOURS
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define IN_FOURS _Pragma("GCC unroll 4")
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Shorts __attribute__((vector_size(2 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

enum { MAGNITUDE_BITS = 0x7FFFFFFF };

INLINE Floats splat(float value)
{
    return value - (Floats){0};
}

INLINE Ints splat_int(int32_t value)
{
    return value + (Ints){0};
}

INLINE Floats to_floats(Ints values)
{
    return __builtin_convertvector(values, Floats);
}

/* Towards zero. Processors disagree on a value that is NaN or out of range. */
INLINE Ints to_ints(Floats values)
{
    return __builtin_convertvector(values, Ints);
}

/* gcc would widen each half apart. */
INLINE Words widen_shorts(Shorts values)
{
#if defined(KERNELS_AVX2)
    return (Words)_mm256_cvtepu16_epi32((__m128i)values);
#elif defined(KERNELS_NEON)
    return (Words)vmovl_u16((uint16x4_t)values);
#else
    return __builtin_convertvector(values, Words);
#endif
}

INLINE Ints pick_ints(Ints mask, Ints if_set, Ints otherwise)
{
    return (if_set & mask) | (otherwise & ~mask);
}

INLINE Floats pick(Ints mask, Floats if_set, Floats otherwise)
{
    return (Floats)pick_ints(mask, (Ints)if_set, (Ints)otherwise);
}

INLINE Ints greater_ints(Ints a, Ints b)
{
#if defined(KERNELS_AVX512)
    return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(KERNELS_AVX2)
    return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
#elif defined(KERNELS_NEON)
    return (Ints)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
#else
    return pick_ints(a > b, a, b);
#endif
}

INLINE Floats magnitude(Floats values)
{
    return (Floats)((Ints)values & MAGNITUDE_BITS);
}

/* The power of two at or below the magnitude; zero for a subnormal. */
INLINE Floats power_below(Floats values)
{
    return (Floats)((Ints)values & 0x7F800000);
}

/* Here and in the next, NEON's own instructions would differ from x86's on zeros and NaNs. */
INLINE Floats lesser(Floats a, Floats b)
{
#if defined(X86)
    return X86(min_ps)(a, b);
#else
    return pick(a < b, a, b);
#endif
}

INLINE Floats greater(Floats a, Floats b)
{
#if defined(X86)
    return X86(max_ps)(a, b);
#else
    return pick(a > b, a, b);
#endif
}

INLINE Floats clamp(Floats values, Floats low, Floats high)
{
    return lesser(greater(values, low), high);
}

/* Zero where the divisor is. */
INLINE Floats quotient(Floats dividend, Floats divisor)
{
    Ints usable = divisor != 0;
    return (Floats)((Ints)(dividend / pick(usable, divisor, splat(1))) & usable);
}

/* The nearest integer, ties to even, for magnitudes below 2^22. A zero may have either sign. */
INLINE Floats nearest_integer(Floats values)
{
#if defined(KERNELS_AVX2)
    return _mm256_round_ps(values, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(KERNELS_NEON)
    return (Floats)vrndnq_f32((float32x4_t)values);
#else
    return values + 0x1.8p23F - 0x1.8p23F; /* the sum has no fraction bits */
#endif
}

/* A quad is four neighbouring lanes. Quad k comes from `start + k * stride`, in bytes. */
INLINE Words load_quads(const void *start, size_t stride)
{
    const char *bytes = start;
#if defined(KERNELS_AVX2) || defined(KERNELS_AVX512)
#define QUAD(k) _mm_loadu_ps((const void *)(bytes + (k)*stride))
#endif
#if defined(KERNELS_AVX512)
    __m512 half = _mm512_insertf32x4(_mm512_castps128_ps512(QUAD(0)), QUAD(1), 1);
    return (Words)_mm512_insertf32x4(_mm512_insertf32x4(half, QUAD(2), 2), QUAD(3), 3);
#elif defined(KERNELS_AVX2)
    return (Words)_mm256_insertf128_ps(_mm256_castps128_ps256(QUAD(0)), QUAD(1), 1);
#else
    Words quads;
    for (size_t k = 0; k < LANES / 4; k++)
        memcpy((char *)&quads + 16 * k, bytes + k * stride, 16);
    return quads;
#endif
}

INLINE void store_quads(void *start, size_t stride, Words quads)
{
    UNROLLED
    for (size_t k = 0; k < LANES / 4; k++)
        memcpy((char *)start + k * stride, (const char *)&quads + 16 * k, 16);
}

/* Within each quad, lanes 0 and 1 (or 2 and 3) of `a` and `b` in turn. */
INLINE Words interleave(Words a, Words b, int upper)
{
#if defined(X86)
    return (Words)(upper ? X86(unpackhi_ps)((Floats)a, (Floats)b)
                         : X86(unpacklo_ps)((Floats)a, (Floats)b));
#elif defined(KERNELS_NEON)
    return (Words)(upper ? vzip2q_u32((uint32x4_t)a, (uint32x4_t)b)
                         : vzip1q_u32((uint32x4_t)a, (uint32x4_t)b));
#else
    Words mixed = a;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        mixed[lane] = (lane % 2 ? b : a)[lane / 4 * 4 + 2 * upper + lane % 4 / 2];
    return mixed;
#endif
}

/* Within each quad, lane j of vector i becomes lane i of vector j. */
INLINE void transpose_quads(const Words in[4], Words out[4])
{
    Words even_low = interleave(in[0], in[2], 0), even_high = interleave(in[0], in[2], 1);
    Words odd_low = interleave(in[1], in[3], 0), odd_high = interleave(in[1], in[3], 1);
    out[0] = interleave(even_low, odd_low, 0);
    out[1] = interleave(even_low, odd_low, 1);
    out[2] = interleave(even_high, odd_high, 0);
    out[3] = interleave(even_high, odd_high, 1);
}

/* The nearest half floats, ties to even, for magnitudes up to 65504. */
INLINE Shorts to_halves(Floats values)
{
#if defined(KERNELS_AVX2) || defined(KERNELS_AVX512)
    return (Shorts)X86(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT);
#elif defined(KERNELS_NEON)
    return (Shorts)vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)values));
#else
    Floats size = magnitude(values);
    Ints bits = (Ints)size;
    Ints normal = (bits - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    /* The last bit of 0.5 is worth 2^-24, as that of a subnormal half is. */
    Ints subnormal = (Ints)(size + 0.5F) - (Ints)splat(0.5F);
    Ints sign = (Ints)values >> 16 & 0x8000;
    return __builtin_convertvector(pick_ints(size < 0x1p-14F, subnormal, normal) | sign, Shorts);
#endif
}

INLINE Floats from_halves(Shorts halves)
{
#if defined(KERNELS_AVX512)
    return _mm512_cvtph_ps((__m256i)halves);
#elif defined(KERNELS_AVX2)
    return _mm256_cvtph_ps((__m128i)halves);
#elif defined(KERNELS_NEON)
    return (Floats)vcvt_f32_f16(vreinterpret_f16_u16((uint16x4_t)halves));
#else
    Words bits = __builtin_convertvector(halves, Words);
    Ints size = (Ints)bits & 0x7FFF;
    Ints normal = (size << 13) + ((127 - 15) << 23);
    Ints subnormal = (Ints)(to_floats(size) * 0x1p-24F);
    Ints infinite = (size >= 0x7C00) & 0x7F800000, quiet = (size > 0x7C00) & 0x00400000;
    Ints sign = (Ints)(bits >> 15 << 31);
    return (Floats)(pick_ints(size < 0x400, subnormal, normal) | infinite | quiet | sign);
#endif
}

INLINE Floats square_root(Floats values)
{
#if defined(X86)
    return X86(sqrt_ps)(values);
#elif defined(KERNELS_NEON)
    return (Floats)vsqrtq_f32((float32x4_t)values);
#else
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = __builtin_sqrtf(values[lane]);
    return values;
#endif
}

/* Entries of a table of 16. Only an index's low four bits count. */
INLINE Floats look_up(const float table[16], Ints indices)
{
#if defined(KERNELS_AVX512)
    return _mm512_permutexvar_ps((__m512i)indices, _mm512_loadu_ps(table));
#elif defined(KERNELS_AVX2)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)indices),
                            _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), (__m256i)indices),
                            (Floats)((Words)indices << 28));
#elif defined(KERNELS_NEON)
    Words places = ((Words)indices & 15) * 0x04040404 + 0x03020100; /* of an entry's four bytes */
    return (Floats)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)table), (uint8x16_t)places);
#else
    Floats entries = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        entries[lane] = table[indices[lane] & 15];
    return entries;
#endif
}

INLINE Ints from_bytes(Bytes bytes)
{
#if defined(KERNELS_AVX512)
    return (Ints)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif defined(KERNELS_AVX2)
    return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)bytes));
#elif defined(KERNELS_NEON)
    uint8x8_t twice = vreinterpret_u8_u32(vdup_n_u32((uint32_t)bytes));
    return (Ints)vmovl_u16(vget_low_u16(vmovl_u8(twice)));
#else
    return __builtin_convertvector(__builtin_convertvector(bytes, Shorts), Ints);
#endif
}

/* For values from 0 to 255. */
INLINE Bytes to_bytes(Ints values)
{
#if defined(KERNELS_AVX2)
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                     _mm256_extracti128_si256((__m256i)values, 1));
    return (Bytes)_mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts));
#elif defined(X86) && LANES == 4
    __m128i shorts = _mm_packs_epi32((__m128i)values, (__m128i)values);
    return (Bytes)_mm_cvtsi128_si32(_mm_packus_epi16(shorts, shorts));
#elif defined(KERNELS_NEON)
    uint16x4_t shorts = vmovn_u32((uint32x4_t)values);
    return (Bytes)vget_lane_u32(vreinterpret_u32_u8(vuzp1_u8((uint8x8_t)shorts, vdup_n_u8(0))), 0);
#else
    return __builtin_convertvector(values, Bytes);
#endif
}
