// Copies and fills. Pinned host memory is read when the copy runs, pageable memory at the call.
#include "tests/sim/stream.h"

#define MAX_STAGED_BYTES (64 * MIB)

static CuResult locate_device(const void *address, u64 bytes, Location *location)
{
    *location = memory_locate((u64)address, bytes);
    if (!location->host && bytes)
        return sim_refuse(CU_INVALID_VALUE, "%lu bytes at %p are not within one device allocation",
                          bytes, address);
    return CU_SUCCESS;
}

static CuResult check_host(const void *host, u64 bytes)
{
    const Allocation *pinned = memory_registration(host);
    if (allocation_of((u64)host)->bytes)
        return sim_refuse(CU_INVALID_VALUE, "a copy's host address %p is a device address", host);
    if (pinned && bytes > pinned->bytes - (u64)((const u8 *)host - pinned->host))
        return sim_refuse(CU_INVALID_VALUE, "a copy of %lu bytes at %p runs past its registration",
                          bytes, host);
    return CU_SUCCESS;
}

static bool is_staged(const void *host, CuStream stream)
{
    return !memory_registration(host) && !stream_is_capturing(stream);
}

CuResult cuMemcpyHtoDAsync_v2(void *to, const void *host, u64 bytes, CuStream stream)
{
    static u64 staged_bytes;
    ENTER_DRIVER();
    Work work = {WORK_COPY, .copy = {.from = {(u8 *)host}, .bytes = bytes}};
    if (locate_device(to, bytes, &work.copy.to) || check_host(host, bytes))
        return CU_INVALID_VALUE;
    if (!is_staged(host, stream))
        return stream_submit(stream, work);

    // A driver whose staging buffers are full waits for the stream too.
    staged_bytes += bytes;
    if (staged_bytes > MAX_STAGED_BYTES) {
        staged_bytes = 0;
        stream_submit(stream, work);
        return stream_finish(stream);
    }
    work.owned = work.copy.from.host = memcpy(sim_allocate(bytes), host, bytes);
    return stream_submit(stream, work);
}

CuResult cuMemcpyDtoHAsync_v2(void *host, const void *from, u64 bytes, CuStream stream)
{
    ENTER_DRIVER();
    Work work = {WORK_COPY, .copy = {.to = {host}, .bytes = bytes}};
    if (locate_device(from, bytes, &work.copy.from) || check_host(host, bytes))
        return CU_INVALID_VALUE;
    CuResult result = stream_submit(stream, work);
    return is_staged(host, stream) ? stream_finish(stream) : result;
}

CuResult cuMemcpyDtoDAsync_v2(void *to, const void *from, u64 bytes, CuStream stream)
{
    ENTER_DRIVER();
    Work work = {WORK_COPY, .copy = {.bytes = bytes}};
    if (locate_device(to, bytes, &work.copy.to) || locate_device(from, bytes, &work.copy.from))
        return CU_INVALID_VALUE;
    if (to != from && (u64)to < (u64)from + bytes && (u64)from < (u64)to + bytes)
        return sim_refuse(CU_INVALID_VALUE, "a device copy of %lu bytes overlaps itself", bytes);
    return stream_submit(stream, work);
}

CuResult cuMemsetD8Async(void *to, u8 value, u64 bytes, CuStream stream)
{
    ENTER_DRIVER();
    Work work = {WORK_FILL, .copy = {.bytes = bytes, .value = value}};
    if (locate_device(to, bytes, &work.copy.to))
        return CU_INVALID_VALUE;
    return bytes ? stream_submit(stream, work) : CU_SUCCESS;
}
