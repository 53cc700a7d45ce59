// Finds the card, chooses its PTX target and makes a context; or describes a typical card.
#include "rt/base/os.h"
#include "rt/cuda/device.h"
#include "rt/cuda/self_check.h"

#define UUID_BYTES 16

// Newest first. A card runs the first that is no newer than it and that its driver can compile.
static const struct {
    const char *name;
    u32 arch;
    int driver_version;
    u32 typical_sm_count; // Of the RTX 5090, H100, RTX 4090 and RTX 3090.
    u32 typical_shared_kib;
} targets[] = {
    {"sm_120", 120, 12090, 170, 99},
    {"sm_90", 90, 12000, 132, 227},
    {"sm_89", 89, 12040, 128, 99},
    {"sm_80", 80, CUDA_OLDEST_DRIVER, 82, 99},
};

static bool choose_target(Cuda *cuda, const char *card, const char *wanted)
{
    u32 major = cuda_attribute(cuda, CU_DEVICE_MAJOR);
    u32 card_arch = 10 * major + cuda_attribute(cuda, CU_DEVICE_MINOR);
    int driver_version = 0;
    if (!CU(cuda, cuDriverGetVersion, &driver_version))
        return false;
    if (card_arch < 80)
        return fail(&cuda->failure, ERR_DEVICE,
                    "%s is sm_%u, and the kernels need sm_80 (RTX 30) or newer", card, card_arch);

    for (u32 i = 0; i < COUNT_OF(targets); i++) {
        // The sm_120 text is for that family alone; the others also run on later cards.
        bool fits = targets[i].arch == 120 ? major == 12 : targets[i].arch <= card_arch;
        if (fits && targets[i].driver_version <= driver_version &&
            (!wanted || strcmp(wanted, targets[i].name) == 0)) {
            cuda->arch = targets[i].arch;
            cuda->has_warpgroup_mma = card_arch == 90 && cuda->arch == 90;
            return true;
        }
    }
    if (wanted)
        return fail(&cuda->failure, ERR_USAGE,
                    "%s (sm_%u) cannot run --ptx-target %s; name one of sm_80, sm_89, sm_90 and "
                    "sm_120 that is no newer than the card, or leave the flag out",
                    card, card_arch, wanted);
    return fail(&cuda->failure, ERR_DEVICE, "the NVIDIA driver is too old; install 535 or newer");
}

// As nvidia-smi spells it, in either case, with or without its "GPU-".
static bool uuid_starts_with(const u8 *uuid, const char *typed)
{
    if ((typed[0] | 0x20) == 'g' && (typed[1] | 0x20) == 'p' && (typed[2] | 0x20) == 'u')
        typed += 3;
    u32 digits = 0;
    for (; *typed; typed++) {
        if (*typed == '-')
            continue;
        if (digits == 2 * UUID_BYTES)
            return false;
        u32 digit = digits % 2 ? uuid[digits / 2] & 15 : uuid[digits / 2] >> 4;
        if ((*typed | 0x20) != "0123456789abcdef"[digit])
            return false;
        digits++;
    }
    return digits > 0;
}

static bool find_by_uuid(Cuda *cuda, const char *typed, int count, u32 *index)
{
    u32 matches = 0;
    for (int i = 0; i < count; i++) {
        int device = 0;
        u8 uuid[UUID_BYTES] = {0};
        if (!CU(cuda, cuDeviceGet, &device, i) || !CU(cuda, cuDeviceGetUuid_v2, uuid, device))
            return false;
        if (uuid_starts_with(uuid, typed)) {
            *index = (u32)i;
            matches++;
        }
    }
    return matches == 1 ||
           fail(&cuda->failure, ERR_USAGE,
                "--gpu %s is no index, and starts the UUID of %u GPUs; `nvidia-smi -L` lists them",
                typed, matches);
}

struct CudaOpening {
    Cuda *cuda;
    CudaOptions options;
    Thread thread;
    bool has_thread;
    char card[128];
};

// Leaves the arena alone, which the first thread is using.
static bool make_context(CudaOpening *opening)
{
    Cuda *cuda = opening->cuda;
    CudaOptions options = opening->options;
    int count = 0;
    if (!driver_load(&cuda->driver, &cuda->failure) || !CU(cuda, cuInit, 0) ||
        !CU(cuda, cuDeviceGetCount, &count) ||
        (options.uuid && !find_by_uuid(cuda, options.uuid, count, &options.device)))
        return false;
    if (options.device >= (u32)count)
        return fail(&cuda->failure, ERR_DEVICE,
                    "there is no GPU %u: the driver sees %d; `nvidia-smi -L` lists them",
                    options.device, count);

    return CU(cuda, cuDeviceGet, &cuda->device, (int)options.device) &&
           CU(cuda, cuDeviceGetName, opening->card, sizeof opening->card, cuda->device) &&
           choose_target(cuda, opening->card, options.target) &&
           CU(cuda, cuDevicePrimaryCtxRetain, &cuda->context, cuda->device);
}

static void *opening_main(void *opening)
{
    make_context(opening);
    return NULL;
}

static void note_instructions(Cuda *cuda)
{
    cuda->backend.has_fp4_mma = cuda->arch == 120;
    cuda->backend.has_fp8_mma = cuda->arch == 120 || cuda->arch == 89;
}

static bool enter_context(Cuda *cuda, const char *card)
{
    if (!CU(cuda, cuCtxSetCurrent, cuda->context) ||
        !CU(cuda, cuStreamCreate, &cuda->stream, CU_STREAM_NON_BLOCKING))
        return false;

    cuda->sm_count = cuda_attribute(cuda, CU_DEVICE_SM_COUNT);
    cuda->max_shared_bytes = cuda_attribute(cuda, CU_DEVICE_SHARED_BYTES_OPT_IN);
    cuda->has_watchdog = cuda_attribute(cuda, CU_DEVICE_KERNEL_TIMEOUT);
    cuda->l2_bytes = cuda_attribute(cuda, CU_DEVICE_L2_BYTES);
    cuda->max_pitch = cuda_attribute(cuda, CU_DEVICE_MAX_PITCH);
    cuda_reserve_mapped(cuda, 0);
    if (!self_check(cuda))
        return false;
    note_instructions(cuda);
    cuda->backend.name = str_format(cuda->arena, "%s (sm_%u)", card, cuda->arch).at;
    return cuda_ok(cuda);
}

CudaOpening *cuda_begin_opening(Arena *arena, CudaOptions options)
{
    Cuda *cuda = cuda_new(arena);
    CudaOpening *opening = NEW(arena, CudaOpening, 1);
    *opening = (CudaOpening){cuda, options};
    opening->has_thread = os_thread_start(&opening->thread, opening_main, opening, &cuda->failure);
    return opening;
}

Backend *cuda_finish_opening(CudaOpening *opening, Error *err)
{
    Cuda *cuda = opening->cuda;
    if (opening->has_thread)
        os_thread_join(opening->thread);
    if (enter_context(cuda, opening->card))
        return &cuda->backend;
    *err = cuda->failure;
    return NULL;
}

Backend *cuda_open(Arena *arena, CudaOptions options, Error *err)
{
    return cuda_finish_opening(cuda_begin_opening(arena, options), err);
}

static u64 plenty_of_bytes(Backend *backend)
{
    (void)backend;
    return UINT64_MAX;
}

Backend *cuda_describe(Arena *arena, const char *target)
{
    u32 i = 0;
    while (i + 1 < COUNT_OF(targets) && strcmp(targets[i].name, target ? target : "sm_89") != 0)
        i++;
    Cuda *cuda = cuda_new(arena);
    cuda->backend.name = str_format(arena, "a described GPU (%s)", targets[i].name).at;
    cuda->backend.free_bytes = plenty_of_bytes;
    cuda->arch = targets[i].arch;
    note_instructions(cuda);
    cuda->has_warpgroup_mma = cuda->arch == 90;
    cuda->sm_count = targets[i].typical_sm_count;
    cuda->max_shared_bytes = targets[i].typical_shared_kib * KIB;
    return &cuda->backend;
}
