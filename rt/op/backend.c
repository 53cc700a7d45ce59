#include "rt/op/backend.h"

#include "rt/base/os.h"

void *backend_map_pinned(Backend *backend, u64 bytes, Error *err)
{
    bytes = round_up(MAX(bytes, 1), PAGE_BYTES);
    void *start = os_map_huge(bytes, err);
    if (start)
        backend->pin(backend, start, bytes);
    return start;
}

u32 workload_expert_count(const Workload *workload)
{
    u32 count = 0;
    for (u32 i = 0; i < workload->expert_layer_count; i++)
        count += workload->expert_layers[i].count;
    return count;
}

void backend_transfer_pieces(Backend *backend, StridedTransfer transfer)
{
    for (u32 i = 0; i < transfer.count; i++) {
        u8 *in_backend = transfer.in_backend + i * transfer.backend_pitch;
        u8 *in_host = transfer.in_host + i * transfer.host_pitch;
        if (transfer.is_up)
            backend->upload(backend, in_backend, in_host, transfer.piece_bytes);
        else
            backend->download(backend, in_host, in_backend, transfer.piece_bytes);
    }
}
