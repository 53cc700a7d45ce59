// Streams, events, mapped memory and graphs.
#include "tests/isa/probe.h"

TestSuite(isa_streams, .init = gpu_open);

static const Probe add_one = {"add.u32 r0, a, 1;"};
static _Alignas(4096) Words pinned;

static void *map_pinned(void)
{
    void *mapped;
    MUST(cuMemHostRegister_v2, &pinned, sizeof pinned, CU_HOST_REGISTER_DEVICE_MAP);
    MUST(cuMemHostGetDevicePointer_v2, &mapped, &pinned, 0);
    return mapped;
}

Test(isa_streams, an_event_orders_two_streams)
{
    void *mapped = map_pinned();
    CuStream other;
    CuEvent filled;
    CuFunction function;
    void *words;
    MUST(cuMemAlloc_v2, &words, sizeof(Words));
    MUST(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING);
    MUST(cuEventCreate, &filled, CU_EVENT_DISABLE_TIMING);
    cr_assert_eq(probe_load(&add_one, &function), 0);

    MUST(cuMemsetD8Async, words, 0x11, sizeof(Words), other);
    MUST(cuEventRecord, filled, other);
    MUST(cuStreamWaitEvent, gpu.stream, filled, 0);
    cr_assert_eq(probe_launch(&add_one, function, words, mapped), 0);
    MUST(cuStreamSynchronize, gpu.stream);
    cr_assert_eq(pinned.of[31][0], 0x11111112);
}

Test(isa_streams, a_graph_runs_only_when_launched_and_reads_memory_anew)
{
    map_pinned();
    void *first = gpu_upload(&pinned, sizeof pinned);
    void *second = gpu_upload(&pinned, sizeof pinned);
    CuFunction function;
    CuGraph graph;
    CuGraphExec executable;
    cr_assert_eq(probe_load(&add_one, &function), 0);

    MUST(cuStreamBeginCapture_v2, gpu.stream, CU_CAPTURE_THREAD_LOCAL);
    MUST(cuMemcpyHtoDAsync_v2, first, &pinned, sizeof pinned, gpu.stream);
    cr_assert_eq(probe_launch(&add_one, function, first, second), 0);
    MUST(cuMemcpyDtoDAsync_v2, first, second, sizeof pinned, gpu.stream);
    MUST(cuMemcpyDtoHAsync_v2, &pinned, first, sizeof pinned, gpu.stream);
    MUST(cuStreamEndCapture, gpu.stream, &graph);
    MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
    MUST(cuGraphDestroy, graph);

    for (u32 i = 0; i < 3; i++)
        MUST(cuGraphLaunch, executable, gpu.stream);
    MUST(cuStreamSynchronize, gpu.stream);
    cr_assert_eq(pinned.of[5][0], 3);
}

Test(isa_streams, a_2d_copy_has_a_pitch_on_each_side)
{
    char text[] = "........";
    char sent[] = "ab-cd";
    char received[] = "======";
    char *on_device = gpu_upload(text, sizeof text);
    CuCopySide device = {.memory = CU_MEMORY_DEVICE, .device = on_device + 1, .pitch = 5};
    CuCopy2D up = {{.memory = CU_MEMORY_HOST, .host = sent, .pitch = 3}, device, 2, 2};
    CuCopy2D down = {device, {.memory = CU_MEMORY_HOST, .host = received, .pitch = 4}, 2, 2};
    MUST(cuMemcpy2DAsync_v2, &up, gpu.stream);
    MUST(cuMemcpy2DAsync_v2, &down, gpu.stream);
    MUST(cuMemcpyDtoHAsync_v2, text, on_device, sizeof text, gpu.stream);
    MUST(cuStreamSynchronize, gpu.stream);
    cr_expect_str_eq(text, ".ab...cd");
    cr_expect_str_eq(received, "ab==cd");
}

Test(isa_streams, synchronising_spoils_a_capture)
{
    CuGraph graph;
    MUST(cuStreamBeginCapture_v2, gpu.stream, CU_CAPTURE_THREAD_LOCAL);
    cr_assert_eq(gpu.driver.cuStreamSynchronize(gpu.stream), 900);
    cr_assert_eq(gpu.driver.cuStreamEndCapture(gpu.stream, &graph), 901);
}

Test(isa_streams, a_kernel_that_starts_early_may_write_after_its_wait)
{
    if (gpu.arch < 90)
        cr_skip_test("griddepcontrol needs sm_90");
    EXPECT_R0(lane, "griddepcontrol.launch_dependents; griddepcontrol.wait; mov.u32 r0, lane;",
              .arch = 90, .starts_early = true);
}
