#include "measure/encoder.h"

Encoder *encoder_new(const Export *export, const Imatrix *imatrix, const Target *target)
{
    Encoder *encoder = g_new(Encoder, 1);
    *encoder = (Encoder){export,
                         imatrix,
                         *target,
                         false,
                         PTHREAD_MUTEX_INITIALIZER,
                         g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return encoder;
}

void encoder_free(Encoder *encoder)
{
    if (!encoder)
        return;
    g_hash_table_unref(encoder->surveys);
    g_free(encoder);
}
