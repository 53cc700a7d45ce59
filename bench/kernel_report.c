#include "bench/kernels.h"
#include "fmt/json.h"

static f64 per_second(f64 amount, const Timing *timing)
{
    return 1e6 * amount / timing->median_us;
}

// Ends the line only if there are no figures.
static bool write_timing_text(Text *out, const KernelReport *report, const KernelCase *test,
                              const Timing *timing)
{
    if (timing->problem) {
        text_format(out, "  %s: %s\n", timing->is_wrong ? "WRONG" : "skipped", timing->problem);
        return false;
    }
    f64 bytes = per_second(test->bytes, timing);
    f64 flops = per_second(test->flops, timing);
    text_format(out, "%10.1f%7.1f%%%7.0f%5.0f%%", timing->median_us, 100 * timing->spread,
                bytes / 1e9, 100 * bytes / report->ceilings.bytes_per_second);
    if (test->flops > 0)
        text_format(out, "%8.1f%5.0f%%", flops / 1e12, 100 * flops / report->ceilings.flops);
    else
        text_format(out, "%14s", "");
    return true;
}

void kernel_report_write_text(Text *out, const KernelReport *report)
{
    text_format(out, "%s reads %.0f GB/s, and multiplies BF16 at %.1f TFLOPS with mma.sync\n",
                report->device, report->ceilings.bytes_per_second / 1e9,
                report->ceilings.flops / 1e12);
    text_format(out, "Each time is the median of %u runs of an op that matched the reference.\n\n",
                report->runs);
    text_format(out, "%-26s%7s%10s%8s%7s%6s%8s%6s  kernels\n", "op", "tokens", "us", "spread",
                "GB/s", "peak", "TFLOPS", "peak");
    for (u32 i = 0; i < report->count; i++) {
        const KernelResult *result = &report->results[i];
        const KernelCase *test = result->test;
        text_format(out, "%-26s%7u", test->name, test->span.count);
        if (write_timing_text(out, report, test, &result->ours)) {
            for (u32 k = 0; k < result->kernels.count; k++)
                text_format(out, "%s%s", k > 0 ? " " : "  ", result->kernels.names[k]);
            text_append_char(out, '\n');
        }
        if (!report->edited_kernel)
            continue;
        text_format(out, "%-33s", "  edited");
        if (!write_timing_text(out, report, test, &result->edited))
            continue;
        if (!result->ours.problem)
            text_format(out, "  %.2f times the speed",
                        result->ours.median_us / result->edited.median_us);
        text_append_char(out, '\n');
    }
}

static void write_timing_json(Text *out, const KernelCase *test, const Timing *timing)
{
    if (timing->problem) {
        text_format(out, "{\"status\":\"%s\",\"problem\":", timing->is_wrong ? "wrong" : "skipped");
        json_write_string(out, str_from_c(timing->problem));
        text_append_char(out, '}');
        return;
    }
    text_format(out,
                "{\"status\":\"ok\",\"median_us\":%.3f,\"min_us\":%.3f,\"max_us\":%.3f,"
                "\"spread\":%.4f,\"gb_per_second\":%.6g,\"tflops\":%.6g}",
                timing->median_us, timing->min_us, timing->max_us, timing->spread,
                per_second(test->bytes, timing) / 1e9, per_second(test->flops, timing) / 1e12);
}

static void write_result_json(Text *out, const KernelResult *result, bool has_edited)
{
    const KernelCase *test = result->test;
    text_format(out, "{\"name\":\"%s\",\"op\":\"%s\",", test->name, test->op);
    const LinearShape *linear = &test->shape.linear;
    if (!test->model)
        text_format(out, "\"weights\":\"%s\",\"rows\":%u,\"cols\":%u,",
                    weight_format_name(linear->parts[0].format), linear->parts[0].rows,
                    linear->cols);
    text_format(out,
                "\"tokens\":%u,\"first_token\":%u,\"ops_per_run\":%u,\"bytes\":%.0f,"
                "\"flops\":%.0f,\"kernels\":[",
                test->span.count, test->span.first, test->check.copies + 1, test->bytes,
                test->flops);
    for (u32 i = 0; i < result->kernels.count; i++)
        text_format(out, "%s\"%s\"", i > 0 ? "," : "", result->kernels.names[i]);
    text_append(out, S("],\"ours\":"));
    write_timing_json(out, test, &result->ours);
    if (has_edited) {
        text_append(out, S(",\"edited\":"));
        write_timing_json(out, test, &result->edited);
    }
    text_append_char(out, '}');
}

void kernel_report_write_json(Text *out, const KernelReport *report)
{
    text_append(out, S("{\"format\":1,\"device\":"));
    json_write_string(out, str_from_c(report->device));
    text_format(out, ",\"ceilings\":{\"gb_per_second\":%.6g,\"tflops\":%.6g},\"runs\":%u,",
                report->ceilings.bytes_per_second / 1e9, report->ceilings.flops / 1e12,
                report->runs);
    text_append(out, S("\"cases\":["));
    for (u32 i = 0; i < report->count; i++) {
        text_append(out, i > 0 ? S(",\n") : S("\n"));
        write_result_json(out, &report->results[i], report->edited_kernel != NULL);
    }
    text_append(out, S("]}\n"));
}
