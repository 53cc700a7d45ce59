// The simulated card, its one context, and errors.
#include <pthread.h>

#include "tests/sim/sim.h"

#define DRIVER_VERSION 13000

// An RTX 2080, which is too old; an A100, an RTX 3090, an RTX 4090, an H100 SXM and an RTX 5090.
static const Card cards[] = {
    {75, 46, 64 * 1024},  {80, 108, 163 * 1024}, {86, 82, 99 * 1024},
    {89, 128, 99 * 1024}, {90, 132, 227 * 1024}, {120, 170, 99 * 1024},
};

Simulator sim;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool has_context;

CuResult sim_refuse(CuResult result, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "simulator: %s\n", message);
    return result;
}

static void *need_memory(void *memory)
{
    if (!memory) {
        sim_refuse(CU_OUT_OF_MEMORY, "the host is out of memory");
        abort();
    }
    return memory;
}

void *sim_allocate(u64 bytes)
{
    bytes = round_up(bytes + 1, 64);
    return memset(need_memory(aligned_alloc(64, bytes)), 0, bytes);
}

void *sim_grow(void *items, u32 count, u32 *capacity, u64 size)
{
    if (count < *capacity)
        return items;
    *capacity = MAX(2 * count, 8);
    return need_memory(realloc(items, *capacity * size));
}

CuResult sim_enter(void)
{
    pthread_mutex_lock(&lock);
    if (!has_context)
        return sim_refuse(CU_INVALID_CONTEXT, "this thread has not called cuCtxSetCurrent");
    return sim.sticky_error;
}

void sim_leave(const CuResult *entered)
{
    (void)entered;
    pthread_mutex_unlock(&lock);
}

static bool read_number(const char *name, u64 fallback, u64 *value)
{
    const char *text = getenv(name);
    *value = fallback;
    if (!text || !*text)
        return true;
    char *end;
    *value = strtoull(text, &end, 10);
    if (!*end && *value <= UINT32_MAX)
        return true;
    sim_refuse(CU_INVALID_VALUE, "%s is '%s'; set it to a whole number below 2^32", name, text);
    return false;
}

CuResult cuInit(u32 flags)
{
    if (sim.card.arch)
        return CU_SUCCESS;
    u64 vram_mib;
    u64 pinnable_kib;
    if (flags || !read_number("NIBBLE_SIM_SEED", 0, &sim.seed) ||
        !read_number("NIBBLE_SIM_FAILING_GRAPH", 0, &sim.failing_graph) ||
        !read_number("NIBBLE_SIM_STUCK_GRAPH", 0, &sim.stuck_graph) ||
        !read_number("NIBBLE_SIM_FAULTY_MMA", 0, &sim.faulty_mma) ||
        !read_number("NIBBLE_SIM_REPORT_MMA", 0, &sim.reports_mmas) ||
        !read_number("NIBBLE_SIM_LAZY", 0, &sim.is_lazy) ||
        !read_number("NIBBLE_SIM_PINNABLE_KIB", UINT32_MAX * KIB, &pinnable_kib) ||
        !read_number("NIBBLE_SIM_VRAM_MIB", 8192, &vram_mib))
        return CU_INVALID_VALUE;
    sim.vram_bytes = vram_mib * MIB;
    sim.pinnable_bytes = pinnable_kib * KIB;

    const char *arch = getenv("NIBBLE_SIM_ARCH");
    arch = arch && *arch ? arch : "sm_90";
    for (u32 i = 0; i < COUNT_OF(cards); i++) {
        char name[16];
        snprintf(name, sizeof name, "sm_%u", cards[i].arch);
        if (strcmp(name, arch) == 0) {
            sim.card = cards[i];
            return CU_SUCCESS;
        }
    }
    return sim_refuse(CU_NO_DEVICE,
                      "NIBBLE_SIM_ARCH is '%s'; set it to sm_80, sm_86, sm_89, sm_90 or sm_120",
                      arch);
}

CuResult cuDriverGetVersion(int *version)
{
    u64 number;
    bool is_read = read_number("NIBBLE_SIM_DRIVER", DRIVER_VERSION, &number);
    *version = (int)number;
    return is_read ? CU_SUCCESS : CU_INVALID_VALUE;
}

CuResult cuGetErrorString(CuResult result, const char **text)
{
    static const struct {
        CuResult result;
        const char *text;
    } meanings[] = {
        {CU_SUCCESS, "no error"},
        {CU_INVALID_VALUE, "invalid argument"},
        {CU_OUT_OF_MEMORY, "out of memory"},
        {CU_NOT_INITIALIZED, "the driver is not initialised"},
        {CU_NO_DEVICE, "there is no device"},
        {CU_INVALID_DEVICE, "invalid device number"},
        {CU_INVALID_CONTEXT, "invalid context"},
        {CU_INVALID_PTX, "the PTX does not compile"},
        {CU_INVALID_HANDLE, "invalid handle"},
        {CU_ILLEGAL_STATE, "the call is not allowed in this state"},
        {CU_NOT_FOUND, "no such symbol"},
        {CU_NOT_READY, "not ready"},
        {CU_ILLEGAL_ADDRESS, "a kernel used an illegal address"},
        {CU_LAUNCH_TIMEOUT, "a kernel did not end"},
        {CU_ALREADY_REGISTERED, "the memory is already registered"},
        {CU_MISALIGNED_ADDRESS, "a kernel used a misaligned address"},
        {CU_LAUNCH_FAILED, "a kernel trapped"},
        {CU_CAPTURE_UNSUPPORTED, "the call is not allowed during a capture"},
        {CU_CAPTURE_INVALIDATED, "an earlier error spoilt the capture"},
        {CU_CAPTURE_ISOLATION, "a capture depends on work outside it"},
        {CU_CAPTURED_EVENT, "the event was recorded in a capture"},
    };
    *text = NULL;
    for (u32 i = 0; i < COUNT_OF(meanings); i++)
        if (meanings[i].result == result)
            *text = meanings[i].text;
    return *text ? CU_SUCCESS : CU_INVALID_VALUE;
}

static CuResult check_device(int device)
{
    if (!sim.card.arch)
        return CU_NOT_INITIALIZED;
    return device == 0 ? CU_SUCCESS : CU_INVALID_DEVICE;
}

CuResult cuDeviceGetCount(int *count)
{
    *count = 1;
    return check_device(0);
}

CuResult cuDeviceGet(int *device, int index)
{
    *device = index;
    return check_device(index);
}

CuResult cuDeviceGetName(char *name, int capacity, int device)
{
    snprintf(name, (u64)MAX(capacity, 0), "nibble simulator (sm_%u)", sim.card.arch);
    return check_device(device);
}

// GPU-00112233-4455-6677-8899-aabbccddeeff
CuResult cuDeviceGetUuid_v2(u8 *sixteen_bytes, int device)
{
    for (u8 i = 0; i < 16; i++)
        sixteen_bytes[i] = 0x11 * i;
    return check_device(device);
}

CuResult cuDeviceGetAttribute(int *value, int attribute, int device)
{
    switch (attribute) {
    case CU_DEVICE_SM_COUNT:
        *value = (int)sim.card.sm_count;
        break;
    case CU_DEVICE_KERNEL_TIMEOUT:
        *value = getenv("NIBBLE_SIM_WATCHDOG") != NULL;
        break;
    case CU_DEVICE_MAX_PITCH:
        *value = INT32_MAX;
        break;
    case CU_DEVICE_L2_BYTES: // There is no cache, and a small one is quick to sweep.
        *value = 4 * KIB;
        break;
    case CU_DEVICE_PCI_DOMAIN: // The card is at 0000:2a:00.0.
    case CU_DEVICE_PCI_DEVICE:
    case CU_DEVICE_PCI_BUS:
        *value = attribute == CU_DEVICE_PCI_BUS ? 0x2A : 0;
        break;
    case CU_DEVICE_MAJOR:
        *value = (int)sim.card.arch / 10;
        break;
    case CU_DEVICE_MINOR:
        *value = (int)sim.card.arch % 10;
        break;
    case CU_DEVICE_SHARED_BYTES_OPT_IN:
        *value = (int)sim.card.max_shared_bytes;
        break;
    default:
        return sim_refuse(CU_INVALID_VALUE, "device attribute %d is not simulated", attribute);
    }
    return check_device(device);
}

CuResult cuDevicePrimaryCtxRetain(CuContext *context, int device)
{
    *context = (CuContext)&sim;
    return check_device(device);
}

CuResult cuCtxSetCurrent(CuContext context)
{
    if (context && context != (CuContext)&sim)
        return CU_INVALID_CONTEXT;
    has_context = context != NULL;
    return check_device(0);
}
