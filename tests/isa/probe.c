#include "tests/isa/probe.h"

#include <stdio.h>
#include <string.h>

Gpu gpu;

void gpu_open(void)
{
    Error err = {0};
    cr_assert(driver_load(&gpu.driver, &err), "%s; set LD_LIBRARY_PATH=build/sim", err.message);
    CuContext context;
    char name[256];
    int major;
    int minor;
    MUST(cuInit, 0);
    MUST(cuDeviceGetName, name, sizeof name, 0);
    MUST(cuDeviceGetAttribute, &major, CU_DEVICE_MAJOR, 0);
    MUST(cuDeviceGetAttribute, &minor, CU_DEVICE_MINOR, 0);
    MUST(cuDevicePrimaryCtxRetain, &context, 0);
    MUST(cuCtxSetCurrent, context);
    MUST(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING);
    gpu.arch = (u32)(10 * major + minor);
    gpu.is_simulator = strstr(name, "simulator");
}

void *gpu_upload(const void *host, u64 bytes)
{
    void *at;
    MUST(cuMemAlloc_v2, &at, bytes);
    MUST(cuMemcpyHtoDAsync_v2, at, host, bytes, gpu.stream);
    return at;
}

void gpu_download(void *host, const void *from, u64 bytes)
{
    MUST(cuMemcpyDtoHAsync_v2, host, from, bytes, gpu.stream);
    MUST(cuStreamSynchronize, gpu.stream);
}

CuResult probe_load(const Probe *probe, CuFunction *function)
{
    static char text[16384];
    snprintf(text, sizeof text,
             ".version %s\n.target sm_%u%s\n.address_size 64\n"
             ".extern .shared .align 16 .b8 dynamic[];\n"
             ".visible .entry probe(.param .u64 in_arg, .param .u64 out_arg) %s {\n"
             ".reg .b32 a, b, c, d, r<4>, t<8>, tid, lane, thread_, size_;\n"
             ".reg .b16 h<4>; .reg .b8 byte<4>; .reg .b64 w<4>, in, out, at_; .reg .pred p<4>;\n"
             "ld.param.u64 in, [in_arg]; ld.param.u64 out, [out_arg];\n"
             "mov.u32 tid, %%tid.x; mov.u32 lane, %%laneid;\n"
             "mov.u32 thread_, %%ctaid.x; mov.u32 size_, %%ntid.x;\n"
             "mad.lo.u32 thread_, thread_, size_, tid;\n"
             "mad.wide.u32 at_, thread_, 16, in; ld.global.v4.b32 {a, b, c, d}, [at_];\n"
             "mov.b32 r0, 0; mov.b32 r1, 0; mov.b32 r2, 0; mov.b32 r3, 0;\n"
             "# 1 \"body.ptx\"\n%s\n"
             "mad.wide.u32 at_, thread_, 16, out; st.global.v4.b32 [at_], {r0, r1, r2, r3};\n}\n",
             probe->arch == 120 ? "8.8" : "8.4", MAX(probe->arch, 80),
             probe->arch == 120 ? "f" : "", probe->directives ? probe->directives : "",
             probe->body);
    CuModule module;
    CuResult result = gpu.driver.cuModuleLoadDataEx(&module, text, 0, NULL, NULL);
    return result ? result : gpu.driver.cuModuleGetFunction(function, module, "probe");
}

CuResult probe_launch(const Probe *probe, CuFunction function, void *in, void *out)
{
    CuLaunchAttribute early = {CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, 1};
    CuLaunchConfig config = {.grid = {MAX(probe->blocks, 1), 1, 1},
                             .block = {probe->threads ? probe->threads : 32, 1, 1},
                             .shared_bytes = probe->shared_bytes,
                             .stream = gpu.stream,
                             .attributes = &early,
                             .attribute_count = probe->starts_early};
    return gpu.driver.cuLaunchKernelEx(&config, function, (void *[]){(void *)&in, (void *)&out},
                                       NULL);
}

CuResult probe_try(const Probe *probe, const Words *in, Words *out)
{
    *out = (Words){0};
    void *device_in = gpu_upload(in, sizeof *in);
    void *device_out = gpu_upload(out, sizeof *out);
    MUST(cuStreamSynchronize, gpu.stream);
    CuFunction function = NULL;
    CuResult result = probe_load(probe, &function);
    if (!result && probe->opt_in_bytes)
        result = gpu.driver.cuFuncSetAttribute(function, CU_FUNCTION_MAX_DYNAMIC_SHARED_BYTES,
                                               (int)probe->opt_in_bytes);
    if (!result)
        result = probe_launch(probe, function, device_in, device_out);
    if (!result)
        result = gpu.driver.cuStreamSynchronize(gpu.stream);
    if (!result)
        gpu_download(out, device_out, sizeof *out);
    return result;
}

void probe_run(const Probe *probe, const Words *in, Words *out)
{
    CuResult result = probe_try(probe, in, out);
    cr_assert_eq(result, 0, "error %d from %s", result, probe->body);
}
