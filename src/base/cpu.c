#include "base/cpu.h"

static const char *const names[ISA_COUNT] = {"baseline", "avx2", "avx512", "neon"};

const char *isa_name(Isa isa)
{
    return names[isa];
}

bool isa_available(Isa isa)
{
    switch (isa) {
    case ISA_BASELINE:
        return true;
#if defined(__x86_64__)
    /* These built-ins also check that the system saves the wide registers. Every processor with
     * AVX2 has F16C. */
    case ISA_AVX2:
        return __builtin_cpu_supports("avx2");
    case ISA_AVX512:
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    case ISA_NEON: /* part of the architecture */
        return true;
#endif
    default:
        return false;
    }
}

Isa isa_best(void)
{
    Isa best = ISA_BASELINE;
    for (Isa isa = 0; isa < ISA_COUNT; isa++)
        if (isa_available(isa))
            best = isa;
    return best;
}

bool isa_parse(const char *name, Isa *isa, GError **error)
{
    for (Isa candidate = 0; candidate < ISA_COUNT; candidate++) {
        if (g_ascii_strcasecmp(name, names[candidate]) != 0)
            continue;
        if (!isa_available(candidate))
            return status_fail(error, "%s kernels are not available on this machine; use --isa %s",
                               names[candidate], names[isa_best()]);
        *isa = candidate;
        return true;
    }
    return status_usage(error, "unknown instruction set '%s'; use baseline, avx2, avx512 or neon",
                        name);
}
