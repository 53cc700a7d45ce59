// The rig's transfers to and from backend memory.
#include "rt/op/rig_state.h"

bool rig_has_failed(const Rig *rig)
{
    return rig->failure.kind != ERR_NONE;
}

void rig_finish(Rig *rig)
{
    if (!rig_has_failed(rig))
        rig->backend->finish(rig->backend, &rig->failure);
}

void *rig_allocate(Rig *rig, u64 bytes)
{
    return rig_has_failed(rig) ? NULL
                               : rig->backend->allocate(rig->backend, MAX(bytes, 1), &rig->failure);
}

void rig_upload(Rig *rig, void *to, const void *host, u64 bytes)
{
    if (bytes > 0 && !rig_has_failed(rig))
        rig->backend->upload(rig->backend, to, host, bytes);
    rig_finish(rig);
}

// Fills `bytes` with repeats of a pattern. The backend copies much faster than it uploads.
void rig_upload_repeated(Rig *rig, u8 *to, u64 bytes, const void *pattern, u64 pattern_bytes)
{
    rig_upload(rig, to, pattern, MIN(pattern_bytes, bytes));
    for (u64 done = pattern_bytes; done < bytes && !rig_has_failed(rig); done *= 2)
        rig->backend->copy(rig->backend, to + done, to, MIN(done, bytes - done));
    rig_finish(rig);
}

void rig_download_row(Rig *rig, f32 *host, const Buffer *buffer, u32 row)
{
    rig->backend->download(rig->backend, host, row_of(buffer, row), buffer->width * sizeof(f32));
    rig_finish(rig);
}

void *rig_copy(Rig *rig, const void *host, u64 bytes)
{
    void *at = rig_allocate(rig, bytes);
    rig_upload(rig, at, host, bytes);
    return at;
}

void *rig_clone(Rig *rig, const void *original, u64 bytes)
{
    void *at = rig_allocate(rig, bytes);
    if (at)
        rig->backend->copy(rig->backend, at, original, bytes);
    return at;
}

void rig_poison(Rig *rig, void *at, u64 bytes)
{
    Arena scratch = rig->arena;
    u64 pattern_bytes = MIN(bytes, MIB);
    rig_upload_repeated(rig, at, bytes, poisoned_host(&scratch, pattern_bytes), pattern_bytes);
}

void *rig_poisoned(Rig *rig, u64 bytes)
{
    void *at = rig_allocate(rig, bytes);
    rig_poison(rig, at, bytes);
    return at;
}

f32 *rig_values(Rig *rig, u64 count, f32 low, f32 high)
{
    Arena scratch = rig->arena;
    f32 *values = NEW(&scratch, f32, count);
    for (u64 i = 0; i < count; i++)
        values[i] = random_between(&rig->random, low, high);
    return rig_copy(rig, values, count * sizeof(f32));
}

bf16 *rig_bf16_values(Rig *rig, u64 count, f32 low, f32 high)
{
    Arena scratch = rig->arena;
    bf16 *values = NEW(&scratch, bf16, count);
    for (u64 i = 0; i < count; i++)
        values[i] = bf16_from_f32(random_between(&rig->random, low, high));
    return rig_copy(rig, values, count * sizeof(bf16));
}

f32 *rig_norm(Rig *rig, u32 count)
{
    return rig_values(rig, count, rig->style.norm.low, rig->style.norm.high);
}
