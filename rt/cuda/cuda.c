// The entries of the GPU's Backend, and its memory.
#include "rt/cuda/cuda.h"

#include "rt/base/os.h"
#include "rt/cuda/device.h"
#include "rt/cuda/early_kernels.h"
#include "rt/cuda/expert_fill.h"
#include "rt/cuda/expert_loans.h"
#include "rt/cuda/plans.h"
#include "rt/cuda/stamps.h"

#define CU_OUT_OF_MEMORY 2
// Enough for an engine. It is pinned before the weights, which may use up what a driver allows.
#define MAPPED_BYTES (2 * MIB)

bool cuda_check(Cuda *cuda, CuResult result, const char *call)
{
    if (result == 0)
        return cuda_ok(cuda);
    const char *cause = NULL;
    cuda->driver.cuGetErrorString(result, &cause);
    return fail(&cuda->failure, ERR_DEVICE, "%s failed: %s (CUDA error %d); %s", call,
                cause ? cause : "unknown cause", result,
                result == CU_OUT_OF_MEMORY
                    ? "close other programs that use the GPU, or lower --vram"
                    : "check the card with nvidia-smi, or use --device cpu");
}

void cuda_drop_cpu_advice(Error *err)
{
    Str message = str_from_c(err->message), advice = S("; use --device cpu");
    if (str_ends_with(message, advice))
        err->message[message.length - advice.length] = 0;
}

u32 cuda_attribute(Cuda *cuda, int which)
{
    int value = 0;
    CU(cuda, cuDeviceGetAttribute, &value, which, cuda->device);
    return (u32)value;
}

void *cuda_allocate(Cuda *cuda, u64 bytes)
{
    void *address = NULL;
    if (!CU(cuda, cuMemAlloc_v2, &address, MAX(bytes, 1)))
        return NULL;
    if (cuda->recorded) {
        ASSERT(cuda->recorded->count < COUNT_OF(cuda->recorded->at));
        cuda->recorded->at[cuda->recorded->count++] = address;
    }
    return address;
}

void cuda_reserve_mapped(Cuda *cuda, u64 bytes)
{
    bytes = MAX(bytes, MAPPED_BYTES);
    u8 *host = cuda_ok(cuda) ? os_map(bytes, &cuda->failure) : NULL;
    if (!host)
        return;
    cuda->mapped = (Arena){host, host + bytes};
    if (cuda->driver.cuMemHostRegister_v2(host, bytes, CU_HOST_REGISTER_DEVICE_MAP) != 0)
        cuda->backend.pins_nothing = true;
}

void *cuda_allocate_mapped(Cuda *cuda, u64 bytes, void **device_address)
{
    bytes = round_up(bytes, PAGE_BYTES);
    if (bytes > (u64)(cuda->mapped.end - cuda->mapped.next))
        cuda_reserve_mapped(cuda, bytes);
    if (!cuda->backend.pins_nothing)
        CU(cuda, cuMemHostGetDevicePointer_v2, device_address, cuda->mapped.next, 0);
    if (!cuda_ok(cuda))
        return NULL;
    cuda->mapped.next += bytes;
    return cuda->mapped.next - bytes;
}

static bool report(const Cuda *cuda, Error *err)
{
    if (!cuda_ok(cuda))
        *err = cuda->failure;
    return cuda_ok(cuda);
}

static u64 free_bytes(Backend *backend)
{
    u64 available = 0;
    u64 total = 0;
    return CU((Cuda *)backend, cuMemGetInfo_v2, &available, &total) ? available : 0;
}

static void *allocate(Backend *backend, u64 bytes, Error *err)
{
    Cuda *cuda = (Cuda *)backend;
    void *address = cuda_allocate(cuda, bytes);
    return report(cuda, err) ? address : NULL;
}

static void pin(Backend *backend, void *host, u64 bytes)
{
    Cuda *cuda = (Cuda *)backend;
    bool is_pinned = cuda->driver.cuCtxSetCurrent(cuda->context) == 0 &&
                     cuda->driver.cuMemHostRegister_v2(host, bytes, 0) == 0;
    if (is_pinned || cuda->pinning_refused)
        return;
    cuda->pinning_refused = true;
    log_line("nibble: the driver will not pin all host memory; cache misses will be slower");
}

static void *map(Backend *backend, void *host, u64 bytes)
{
    const Driver *driver = &((Cuda *)backend)->driver;
    void *address = NULL;
    bool is_mapped = driver->cuMemHostRegister_v2(host, bytes, CU_HOST_REGISTER_DEVICE_MAP) == 0 &&
                     driver->cuMemHostGetDevicePointer_v2(&address, host, 0) == 0;
    return is_mapped ? address : NULL;
}

static bool measure(Backend *backend, const Workload *workload, u64 *bytes, Error *err)
{
    Cuda *cuda = (Cuda *)backend;
    bool was_well = cuda_ok(cuda);
    *bytes = plans_measure(cuda, workload);
    bool is_accepted = report(cuda, err);
    if (was_well) // Refusing one workload says nothing of the next.
        cuda->failure = (Error){0};
    return is_accepted;
}

static void follow_stream(Cuda *cuda, CuStream follower, CuStream leader)
{
    CU(cuda, cuEventRecord, cuda->streams_meet, leader);
    CU(cuda, cuStreamWaitEvent, follower, cuda->streams_meet, 0);
}

static void download_aside(Backend *backend, bool is_on)
{
    Cuda *cuda = (Cuda *)backend;
    cuda->downloads_aside = is_on;
    cuda->must_rejoin |= is_on;
    if (is_on)
        follow_stream(cuda, cuda->side_stream, cuda->stream);
}

static void rejoin(Backend *backend)
{
    Cuda *cuda = (Cuda *)backend;
    if (cuda->must_rejoin)
        follow_stream(cuda, cuda->stream, cuda->side_stream);
    cuda->must_rejoin = false;
}

static bool finish(Backend *backend, Error *err)
{
    Cuda *cuda = (Cuda *)backend;
    rejoin(backend);
    u64 start_ns = timeline_now(backend->timeline);
    CU(cuda, cuStreamSynchronize, cuda->stream);
    timeline_end(backend->timeline, TRACK_HOST, "wait", 0, start_ns);
    bool has_read = pager_check(backend->pager, err);
    if (!has_read)
        expert_loans_empty_cache(cuda);
    return report(cuda, err) && has_read;
}

static void mark(Backend *backend, u32 number)
{
    Cuda *cuda = (Cuda *)backend;
    CU(cuda, cuEventRecord, cuda->marks[number], cuda->stream);
}

static bool await(Backend *backend, u32 number, Error *err)
{
    Cuda *cuda = (Cuda *)backend;
    if (backend->pager && backend->pager->failure.kind != ERR_NONE)
        return finish(backend, err);
    u64 start_ns = timeline_now(backend->timeline);
    CU(cuda, cuEventSynchronize, cuda->marks[number]);
    timeline_end(backend->timeline, TRACK_HOST, "wait", 0, start_ns);
    return report(cuda, err);
}

static void anticipate(Backend *backend, const Workload *workload)
{
    early_kernels_start((Cuda *)backend, workload);
}

static bool prepare(Backend *backend, const Workload *workload, Error *err)
{
    Cuda *cuda = (Cuda *)backend;
    early_kernels_adopt(cuda);
    for (u32 i = 0; i < BACKEND_MARKS; i++)
        CU(cuda, cuEventCreate, &cuda->marks[i], CU_EVENT_DISABLE_TIMING);
    CU(cuda, cuStreamCreate, &cuda->side_stream, CU_STREAM_NON_BLOCKING);
    CU(cuda, cuEventCreate, &cuda->streams_meet, CU_EVENT_DISABLE_TIMING);
    plans_prepare(cuda, workload);
    return finish(backend, err);
}

static void upload(Backend *backend, void *to, const void *host, u64 bytes)
{
    Cuda *cuda = (Cuda *)backend;
    CU(cuda, cuMemcpyHtoDAsync_v2, to, host, bytes, cuda->stream);
}

static CuStream download_stream(const Cuda *cuda)
{
    return cuda->downloads_aside ? cuda->side_stream : cuda->stream;
}

static void download(Backend *backend, void *host, const void *from, u64 bytes)
{
    Cuda *cuda = (Cuda *)backend;
    CU(cuda, cuMemcpyDtoHAsync_v2, host, from, bytes, download_stream(cuda));
}

static void transfer_strided(Backend *backend, StridedTransfer transfer)
{
    Cuda *cuda = (Cuda *)backend;
    if (transfer.count == 1 || MAX(transfer.backend_pitch, transfer.host_pitch) > cuda->max_pitch) {
        backend_transfer_pieces(backend, transfer);
        return;
    }
    CuCopySide host = {
        .memory = CU_MEMORY_HOST, .host = transfer.in_host, .pitch = transfer.host_pitch};
    CuCopySide device = {
        .memory = CU_MEMORY_DEVICE, .device = transfer.in_backend, .pitch = transfer.backend_pitch};
    CuCopy2D copy = {transfer.is_up ? host : device, transfer.is_up ? device : host,
                     transfer.piece_bytes, transfer.count};
    CU(cuda, cuMemcpy2DAsync_v2, &copy, transfer.is_up ? cuda->stream : download_stream(cuda));
}

static void copy(Backend *backend, void *to, const void *from, u64 bytes)
{
    Cuda *cuda = (Cuda *)backend;
    CU(cuda, cuMemcpyDtoDAsync_v2, to, from, bytes, cuda->stream);
}

static void make_room(Backend *backend, u32 plan)
{
    plans_make_room((Cuda *)backend, plan);
}

static void fit_context(Backend *backend, u32 tokens, bool may_shrink)
{
    expert_loans_fit_context((Cuda *)backend, tokens, may_shrink);
}

static void fetch_used(Backend *backend, const f32 *uses)
{
    expert_loans_end((Cuda *)backend);
    expert_fill_used((Cuda *)backend, uses);
}

static void run(Backend *backend, Run what)
{
    u64 start_ns = timeline_now(backend->timeline);
    plans_run((Cuda *)backend, what);
    timeline_end(backend->timeline, TRACK_HOST, "launch", what.tokens, start_ns);
}

Cuda *cuda_new(Arena *arena)
{
    Cuda *cuda = NEW(arena, Cuda, 1);
    cuda->arena = arena;
    cuda->backend = (Backend){
        .free_bytes = free_bytes,
        .allocate = allocate,
        .pin = pin,
        .map = map,
        .measure = measure,
        .anticipate = anticipate,
        .prepare = prepare,
        .make_room = make_room,
        .fit_context = fit_context,
        .fetch_used = fetch_used,
        .upload = upload,
        .download = download,
        .transfer_strided = transfer_strided,
        .download_aside = download_aside,
        .rejoin = rejoin,
        .copy = copy,
        .run = run,
        .finish = finish,
        .mark = mark,
        .await = await,
        .collect_timeline = stamps_collect,
    };
    return cuda;
}
