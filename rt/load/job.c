#include "rt/load/job.h"

#include <emmintrin.h>

#define LARGEST_E4M3 0x7E // Above it lie NaN and the negatives.

u8 largest_scale_byte(u32 format)
{
    return format == FORMAT_NVFP4 ? LARGEST_E4M3 : MXFP8_LARGEST_SCALE;
}

u8 largest_byte_of(Bytes bytes)
{
    __m128i lanes = _mm_setzero_si128();
    u64 at = 0;
    for (; at + sizeof lanes <= bytes.bytes; at += sizeof lanes)
        lanes = _mm_max_epu8(lanes, _mm_loadu_si128((const __m128i *)(bytes.at + at)));
    u8 each[sizeof lanes];
    memcpy(each, &lanes, sizeof each);
    u8 largest = 0;
    for (u32 i = 0; i < sizeof each; i++)
        largest = MAX(largest, each[i]);
    for (; at < bytes.bytes; at++)
        largest = MAX(largest, bytes.at[at]);
    return largest;
}

bool check_scale_bytes(const Tensor *tensor, Bytes scales, u8 largest, Error *err)
{
    u8 found = largest == ANY_BYTE ? 0 : largest_byte_of(scales);
    return found <= largest ||
           fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT " holds the scale byte %u, and the largest allowed is %u; the file "
                              "is probably damaged, so download it again",
                TENSOR_ARG(tensor), found, largest);
}

static bool recode(const Job *job, const Bytes *in, JobOutput out, Error *err)
{
    const Recoding *how = &job->recode.how;
    return recode_rows(how, in[0].at, in[1].at, out.bytes, out.scales, job->recode.gain) ||
           fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT " holds a weight that is not finite or is too large for %s; the "
                              "file is probably damaged, so download it again",
                TENSOR_ARG(job->tensor), weight_format_name(how->format));
}

static bool expand_block_scales(const Job *job, const u8 *in, u8 *out, Error *err)
{
    return recode_block_scales(&job->recode.how, in, out) ||
           fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT " holds a negative, infinite or NaN scale; download the file again",
                TENSOR_ARG(job->tensor));
}

static void convert_to_f32(const Job *job, const u8 *in, f32 *out)
{
    Dtype dtype = job->tensor->info.dtype;
    for (u64 i = 0; i < job->bytes / sizeof(f32); i++)
        out[i] = stored_float(dtype, in, i) + job->offset;
}

static bool set_gain(const Job *job, const u8 *in, Error *err)
{
    if (!tensor_check_repeats(job->tensor, in, err))
        return false;
    f32 stored = stored_float(job->tensor->info.dtype, in, 0);
    f32 gain = job->gain.divides ? 1 / stored : stored;
    bool is_usable = __builtin_isfinite(gain) && !__builtin_isnan(stored) && stored >= 0;
    if (!is_usable && job->kind == JOB_GAIN)
        return fail(err, ERR_CHECKPOINT,
                    TENSOR_FORMAT " is %g, which is no usable scale; download the file again",
                    TENSOR_ARG(job->tensor), stored);
    *job->gain.to = gain;
    return true;
}

static bool decode_scales(const Job *job, const Bytes *streams, u8 *out, Error *err)
{
    u32 rows = job->csf.rows;
    if (!job->csf.codec->decode(streams, rows, (u32)(job->bytes / rows), out))
        return fail(err, ERR_CHECKPOINT,
                    TENSOR_FORMAT " and its companions are not valid CSF; download the file again",
                    TENSOR_ARG(job->tensor));
    return check_scale_bytes(job->tensor, (Bytes){out, job->bytes}, job->largest_byte, err);
}

bool job_run(const Job *job, const u8 *staging, JobOutput output, Error *err)
{
    u8 *out = output.bytes;
    Bytes in[CSF_MAX_STREAMS];
    for (u32 i = 0; i < CSF_MAX_STREAMS; i++) {
        in[i] = i < job->input_count ? (Bytes){staging + job->inputs[i].at, job->inputs[i].bytes}
                                     : (Bytes){staging, 0};
    }
    u64 seed = job->at * SPACE_COUNT + job->space;

    switch (job->kind) {
    case JOB_UPLOAD:
        return check_scale_bytes(job->tensor, in[0], job->largest_byte, err);
    case JOB_DECODE_SCALES:
        return decode_scales(job, in, out, err);
    case JOB_GAIN:
    case JOB_INPUT_SCALE:
        return set_gain(job, in[0].at, err);
    case JOB_RECODE:
        return recode(job, in, output, err);
    case JOB_BLOCK_SCALES:
        return expand_block_scales(job, in[0].at, out, err);
    case JOB_TO_F32:
        convert_to_f32(job, in[0].at, (f32 *)out);
        break;
    case JOB_SEED_BYTES:
        seeded_fill_bytes(out, job->bytes, job->noise, seed);
        break;
    case JOB_SEED_FLOATS:
        seeded_fill_floats((f32 *)out, job->bytes / sizeof(f32), job->interval, seed);
        break;
    case JOB_INTEGERS:
        memcpy(job->integers, in[0].at, in[0].bytes);
        break;
    }
    return true;
}
