#include "nn/kernels/delta_kernels.h"

#include "nn/kernels/vectors.h"

_Static_assert((int)LANES <= (int)DELTA_MAX_LANES, "the room for a strip of states is too small");

/* Some columns of a state, with a row for each dimension of the keys. */
typedef struct {
    float *rows;
    size_t stride, some;
} StateStrip;

INLINE Floats row_of(StateStrip strip, size_t row)
{
    return load(strip.rows + row * strip.stride, strip.some);
}

/* A state that decays for long would become subnormal, which is slow. */
INLINE void set_row(StateStrip strip, size_t row, Floats values)
{
    store(strip.rows + row * strip.stride, strip.some,
          pick(magnitude(values) < 1e-25F, splat(0), values));
}

INLINE Floats recall(StateStrip strip, const float *key, size_t width)
{
    Floats sum = {0};
    for (size_t i = 0; i < width; i++)
        sum += key[i] * row_of(strip, i);
    return sum;
}

INLINE float decay_of(const DeltaRows *rows, size_t token, size_t width, size_t row)
{
    return rows->decays[rows->decays_by_key ? token * width + row : token];
}

/* How far a token's value is from what the decayed state has for its key. */
INLINE Floats value_error(const DeltaRows *rows, size_t token, size_t width, size_t at, size_t some,
                          StateStrip before)
{
    const float *key = rows->keys + token * width;
    Floats value = load(rows->values + token * width + at, some), recalled = {0};
    if (!rows->decays_by_key)
        return value - rows->decays[token] * recall(before, key, width);
    for (size_t i = 0; i < width; i++)
        recalled += key[i] * rows->decays[token * width + i] * row_of(before, i);
    return value - recalled;
}

/* Returns the output. The two strips may be the same. */
INLINE Floats step(const DeltaRows *rows, size_t token, size_t width, size_t at, size_t some,
                   StateStrip before, StateStrip after)
{
    const float *query = rows->queries + token * width, *key = rows->keys + token * width;
    Floats change = rows->betas[token] * value_error(rows, token, width, at, some, before);
    Floats output = {0};
    for (size_t i = 0; i < width; i++) {
        Floats row = decay_of(rows, token, width, i) * row_of(before, i) + key[i] * change;
        set_row(after, i, row);
        output += query[i] * row;
    }
    return output;
}

static void run(const DeltaRows *rows, size_t tokens, size_t width, float *state)
{
    EACH_VECTOR(width, {
        StateStrip strip = {state + at, width, some};
        for (size_t token = 0; token < tokens; token++)
            store(rows->outputs + token * width + at, some,
                  step(rows, token, width, at, some, strip, strip));
    });
}

INLINE StateStrip strip_in(float *room, size_t index, size_t width)
{
    return (StateStrip){room + index * width * LANES, LANES, LANES};
}

/* `owed` comes as the gradient of the state after the token, and becomes that of the one before. */
INLINE void step_back(const DeltaRows *rows, size_t token, size_t width, size_t at, size_t some,
                      StateStrip before, StateStrip owed, const DeltaRows *gradients)
{
    size_t place = token * width;
    const float *query = rows->queries + place, *key = rows->keys + place;
    float beta = rows->betas[token];
    Floats miss = value_error(rows, token, width, at, some, before), change = beta * miss;
    Floats given = load(gradients->outputs + place + at, some), of_change = {0}, of_decay = {0};
    for (size_t i = 0; i < width; i++)
        of_change += key[i] * (row_of(owed, i) + query[i] * given);
    Floats of_miss = beta * of_change;
    for (size_t i = 0; i < width; i++) {
        float decay = decay_of(rows, token, width, i);
        Floats decayed = decay * row_of(before, i), of_row = row_of(owed, i) + query[i] * given;
        gradients->queries[place + i] += total((decayed + key[i] * change) * given);
        gradients->keys[place + i] += total(of_row * change - decayed * of_miss);
        Floats of_decayed = of_row - key[i] * of_miss;
        if (rows->decays_by_key)
            gradients->decays[place + i] += total(of_decayed * decayed);
        else
            of_decay += of_decayed * decayed;
        set_row(owed, i, decay * of_decayed);
    }
    store(gradients->values + place + at, some, of_miss);
    gradients->betas[token] += total(of_change * miss);
    if (!rows->decays_by_key)
        gradients->decays[token] += total(of_decay);
}

static void run_back(const DeltaRows *rows, size_t tokens, size_t width, const DeltaRows *gradients,
                     float *room)
{
    StateStrip owed = strip_in(room, tokens + 1, width);
    memset(room, 0, width * LANES * sizeof *room);
    EACH_VECTOR(width, {
        for (size_t token = 0; token < tokens; token++)
            step(rows, token, width, at, some, strip_in(room, token, width),
                 strip_in(room, token + 1, width));
        memset(owed.rows, 0, width * LANES * sizeof *room);
        for (size_t token = tokens; token-- > 0;)
            step_back(rows, token, width, at, some, strip_in(room, token, width), owed, gradients);
    });
}

const DeltaKernels PER_ISA(delta_kernels) = {run, run_back};
