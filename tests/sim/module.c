// Loading modules, and checking and queueing launches.
#include <errno.h>
#include <sys/stat.h>

#include "tests/sim/stream.h"

#define MAX_BLOCK_THREADS 1024

static CuResult dump(const Module *module, const char *folder)
{
    u64 hash = 0xCBF29CE484222325; // FNV-1a
    for (const char *at = module->text; *at; at++)
        hash = (hash ^ (u8)*at) * 0x100000001B3;
    char path[4096];
    snprintf(path, sizeof path, "%s/%.*s-%016lx.ptx", folder,
             TEXT_ARG(module->kernels.items[0].name), hash);
    mkdir(folder, 0777);
    FILE *file = fopen(path, "w");
    bool is_written = file && fputs(module->text, file) >= 0;
    if ((file && fclose(file) != 0) || !is_written)
        return sim_refuse(CU_INVALID_VALUE, "NIBBLE_SIM_DUMP: cannot write %s: %s", path,
                          strerror(errno));
    return CU_SUCCESS;
}

static void write_error_log(const char *message, u32 count, const int *options, void **settings)
{
    char *log = NULL;
    u32 capacity = 0;
    for (u32 i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG)
            log = settings[i];
        if (options[i] == CU_JIT_ERROR_LOG_BYTES)
            capacity = (u32)(u64)settings[i];
    }
    if (log)
        snprintf(log, capacity, "%s", message);
}

// The types of `options` and `values` are the driver's.
// NOLINTNEXTLINE(readability-non-const-parameter)
CuResult cuModuleLoadDataEx(CuModule *module, const void *text, u32 count, int *options,
                            void **values)
{
    ENTER_DRIVER();
    const char *start = (const char *)text + strspn(text, " \t\n");
    if (strncmp(start, ".version", strlen(".version")) != 0)
        return sim_refuse(CU_INVALID_PTX, "a driver takes text for PTX only if .version is first");
    u64 bytes = strlen(text) + 1;
    *module = ALLOCATE(Module, 1);
    (*module)->text = memcpy(sim_allocate(bytes), text, bytes);
    (*module)->is_lazy = sim.is_lazy;
    Error err;
    if (!module_parse(*module, &err)) {
        write_error_log(err.message, count, options, values);
        return sim_refuse(CU_INVALID_PTX, "%s", err.message);
    }
    const char *folder = getenv("NIBBLE_SIM_DUMP");
    return folder && *folder && (*module)->kernels.count ? dump(*module, folder) : CU_SUCCESS;
}

CuResult kernel_complete(Kernel *kernel)
{
    if (!kernel->unparsed_text)
        return CU_SUCCESS;
    Module whole = {.text = kernel->unparsed_text};
    Error err;
    if (!module_parse(&whole, &err))
        return sim_refuse(CU_INVALID_PTX, "%s", err.message);
    whole.kernels.items[0].max_dynamic_shared_bytes = kernel->max_dynamic_shared_bytes;
    free(kernel->parameters.items);
    free(kernel->constants.items);
    free(kernel->row_names.items);
    *kernel = whole.kernels.items[0];
    free(whole.kernels.items);
    return CU_SUCCESS;
}

CuResult cuModuleGetFunction(CuFunction *function, CuModule module, const char *name)
{
    ENTER_DRIVER();
    for (u32 i = 0; i < module->kernels.count; i++) {
        if (text_is(module->kernels.items[i].name, name)) {
            *function = &module->kernels.items[i];
            return CU_SUCCESS;
        }
    }
    return sim_refuse(CU_NOT_FOUND, "the module has no entry named %s", name);
}

CuResult cuFuncSetAttribute(CuFunction function, int attribute, int value)
{
    ENTER_DRIVER();
    if (attribute == CU_FUNCTION_SHARED_CARVEOUT && value >= -1 && value <= 100)
        return CU_SUCCESS;
    if (attribute != CU_FUNCTION_MAX_DYNAMIC_SHARED_BYTES || value < 0)
        return sim_refuse(CU_INVALID_VALUE, "function attribute %d cannot be %d", attribute, value);
    if ((u32)value + function->static_shared_bytes > sim.card.max_shared_bytes)
        return sim_refuse(CU_INVALID_VALUE,
                          "kernel %.*s asks for %d + %u bytes of shared memory; the card has %u",
                          TEXT_ARG(function->name), value, function->static_shared_bytes,
                          sim.card.max_shared_bytes);
    function->max_dynamic_shared_bytes = (u32)value;
    return CU_SUCCESS;
}

// What is wrong with the launch, or NULL.
static const char *find_fault(const CuLaunchConfig *config, const Kernel *kernel)
{
    static const u32 max_grid[3] = {INT32_MAX, 65535, 65535};
    static const u32 max_block[3] = {MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, 64};
    for (u32 axis = 0; axis < 3; axis++) {
        if (!config->grid[axis] || config->grid[axis] > max_grid[axis])
            return "the grid is empty or too large";
        if (!config->block[axis] || config->block[axis] > max_block[axis])
            return "the block is empty or too large";
        if (kernel->required_block[0] && kernel->required_block[axis] != config->block[axis])
            return "the block differs from .reqntid";
    }
    u32 threads = config->block[0] * config->block[1] * config->block[2];
    if (threads > MAX_BLOCK_THREADS)
        return "the block has over 1024 threads";
    if (kernel->max_threads && threads > kernel->max_threads)
        return "the block exceeds .maxntid";
    if (config->shared_bytes > kernel->max_dynamic_shared_bytes)
        return "that is more shared memory than cuFuncSetAttribute allowed (48 KiB in all without "
               "it)";
    for (u32 i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id != CU_LAUNCH_PROGRAMMATIC_SERIALIZATION)
            return "the simulator does not know one of its attributes";
    return NULL;
}

// Arguments come one by one, or packed in a buffer that `extra` describes.
static bool copy_arguments(const Kernel *kernel, void **arguments, void **extra, u8 *to)
{
    enum {
        BUFFER = 1,
        BUFFER_BYTES = 2
    };
    if (arguments) {
        for (u32 i = 0; i < kernel->parameters.count; i++) {
            Parameter parameter = kernel->parameters.items[i];
            memcpy(to + parameter.offset, arguments[i], parameter.bytes);
        }
        return !extra;
    }
    const void *buffer = NULL;
    u64 bytes = 0;
    for (; extra && *extra; extra += 2) {
        if ((u64)extra[0] == BUFFER)
            buffer = extra[1];
        if ((u64)extra[0] == BUFFER_BYTES)
            bytes = *(const u64 *)extra[1];
    }
    if (!buffer || bytes < kernel->parameter_bytes)
        return !kernel->parameter_bytes;
    memcpy(to, buffer, kernel->parameter_bytes);
    return true;
}

CuResult cuLaunchKernelEx(const CuLaunchConfig *config, CuFunction function, void **arguments,
                          void **extra)
{
    ENTER_DRIVER();
    KernelLaunch launch = {.kernel = function,
                           .dynamic_shared_bytes = config->shared_bytes,
                           .parameters = sim_allocate(function->parameter_bytes)};
    memcpy(launch.grid, config->grid, sizeof launch.grid);
    memcpy(launch.block, config->block, sizeof launch.block);
    for (u32 i = 0; i < config->attribute_count; i++)
        launch.starts_early = config->attributes[i].value;

    const char *fault = find_fault(config, function);
    if (!fault && !copy_arguments(function, arguments, extra, launch.parameters))
        fault = "its arguments do not fit its parameters";
    if (!fault)
        return stream_submit(config->stream,
                             (Work){WORK_KERNEL, launch.parameters, .launch = launch});
    free(launch.parameters);
    return sim_refuse(CU_INVALID_VALUE,
                      "cannot launch %.*s with grid (%u, %u, %u), block (%u, %u, %u) and %u bytes "
                      "of dynamic shared memory: %s",
                      TEXT_ARG(function->name), launch.grid[0], launch.grid[1], launch.grid[2],
                      launch.block[0], launch.block[1], launch.block[2], config->shared_bytes,
                      fault);
}
