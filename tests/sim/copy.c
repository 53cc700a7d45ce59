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

CuResult cuMemcpy2DAsync_v2(const CuCopy2D *copy, CuStream stream)
{
    bool is_up = copy->from.memory == CU_MEMORY_HOST;
    CuCopySide host = is_up ? copy->from : copy->to;
    CuCopySide device = is_up ? copy->to : copy->from;
    {
        ENTER_DRIVER();
        if (host.memory != CU_MEMORY_HOST || device.memory != CU_MEMORY_DEVICE || copy->rows == 0)
            return sim_refuse(CU_INVALID_VALUE, "only 2D copies across the bus are simulated");
        if (MIN(host.pitch, device.pitch) < copy->row_bytes ||
            MAX(host.pitch, device.pitch) > INT32_MAX)
            return sim_refuse(CU_INVALID_VALUE, "a 2D copy's pitch is out of range");
        Location whole;
        if (locate_device(device.device, (copy->rows - 1) * device.pitch + copy->row_bytes,
                          &whole) ||
            check_host(host.host, (copy->rows - 1) * host.pitch + copy->row_bytes))
            return CU_INVALID_VALUE;
    }
    CuResult result = CU_SUCCESS;
    for (u64 row = 0; row < copy->rows && !result; row++) {
        u8 *in_host = (u8 *)host.host + row * host.pitch;
        u8 *in_device = (u8 *)device.device + row * device.pitch;
        result = is_up ? cuMemcpyHtoDAsync_v2(in_device, in_host, copy->row_bytes, stream)
                       : cuMemcpyDtoHAsync_v2(in_host, in_device, copy->row_bytes, stream);
    }
    return result;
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
