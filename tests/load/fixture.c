#include "tests/load/fixture.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "rt/op/host.h"

Arena test_arena;

typedef struct {
    void *to;
    const void *from;
    u64 bytes;
} Copy;

static struct {
    Text header;
    Text names; // Each ends in a NUL.
    Text index;
    Copy data[1024]; // `to` is the offset.
    u32 data_count;
    u64 bytes;
} shard;

static Workers *workers;
static Copy uploads[4096];
static u32 upload_count;
static Copy pins[256];
static u32 pin_count;

void fixture_create(void)
{
    Error err;
    folder_create();
    test_arena = arena_reserve(2 * GIB);
    workers = workers_start(&test_arena, 2, &err);
    shard.header.arena = shard.names.arena = shard.index.arena = &test_arena;
}

static u64 tensor_bytes(const char *dtype, const char *shape)
{
    u64 bytes = strtoul(dtype + strcspn(dtype, "0123456789"), NULL, 10) / 8;
    for (char *at = (char *)shape; *at; at += *at == ',')
        bytes *= strtoul(at, &at, 10);
    return bytes;
}

static void put_named(const char *dtype, const char *shape, const void *data, const char *format,
                      va_list values)
{
    char name[256];
    vsnprintf(name, sizeof name, format, values);
    u64 bytes = tensor_bytes(dtype, shape);
    text_format(
        &shard.header, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%lu,%lu]}",
        shard.header.length ? "," : "{", name, dtype, shape, shard.bytes, shard.bytes + bytes);
    text_append(&shard.names, (Str){name, strlen(name) + 1});
    if (data) {
        ASSERT(shard.data_count < COUNT_OF(shard.data));
        u8 *copy = memcpy(NEW(&test_arena, u8, bytes), data, bytes);
        shard.data[shard.data_count++] = (Copy){(void *)shard.bytes, copy, bytes};
    }
    shard.bytes += bytes;
}

void put(const char *dtype, const char *shape, const void *data, const char *name, ...)
{
    va_list values;
    va_start(values, name);
    put_named(dtype, shape, data, name, values);
    va_end(values);
}

void put_filled(const char *dtype, const char *shape, u8 byte, const char *name, ...)
{
    u64 bytes = tensor_bytes(dtype, shape);
    va_list values;
    va_start(values, name);
    put_named(dtype, shape, memset(NEW(&test_arena, u8, bytes), byte, bytes), name, values);
    va_end(values);
}

void write_shard(const char *file)
{
    // An odd length misaligns every tensor.
    text_append(&shard.header, shard.header.length % 2 ? S("} ") : S("}"));
    u64 length = shard.header.length;
    int out = open(folder_path(file), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    bool ok = write(out, &length, 8) == 8 && write(out, shard.header.at, length) == (i64)length &&
              ftruncate(out, (off_t)(8 + length + shard.bytes)) == 0;
    for (u32 i = 0; i < shard.data_count; i++) {
        const Copy *data = &shard.data[i];
        off_t offset = (off_t)(8 + length + (u64)data->to);
        ok &= pwrite(out, data->from, data->bytes, offset) == (i64)data->bytes;
    }
    cr_assert(ok && close(out) == 0);

    for (u64 at = 0; at < shard.names.length; at += strlen(shard.names.at + at) + 1)
        text_format(&shard.index, "%s\r\n  \"%s\": \"%s\"",
                    shard.index.length ? "," : "{\"weight_map\": {", shard.names.at + at, file);
    shard.header.length = shard.names.length = shard.bytes = shard.data_count = 0;
}

void write_index(void)
{
    text_append(&shard.index, S("}, \"metadata\": {\"total_size\": 1}}"));
    folder_write("model.safetensors.index.json", (Str){shard.index.at, shard.index.length});
    shard.index.length = 0;
}

Str read_shared(const char *file)
{
    const char *path = str_format(&test_arena, "../shared/data/%s", file).at;
    if (!file_exists(path))
        cr_skip_test("no %s", path);
    Str content;
    Error err;
    cr_assert(file_read_all(&test_arena, path, &content, &err), "%s", err.message);
    return content;
}

Str copy_shared(const char *file, const char *name)
{
    Str content = read_shared(file);
    folder_write(name, content);
    return content;
}

static Loader *try_open(LoaderOptions options, Error *err)
{
    options.folder = folder_path("");
    options.workers = workers;
    return loader_open(&test_arena, arena_reserve(64 * MIB), options, err);
}

static Loader *must_open(LoaderOptions options)
{
    Error err = {0};
    Loader *loader = try_open(options, &err);
    cr_assert(loader, "%s", err.message);
    return loader;
}

Loader *open_loader(void)
{
    return must_open((LoaderOptions){0});
}

Loader *open_seeded(void)
{
    return must_open((LoaderOptions){.seeded = true});
}

Loader *open_quantising(Quantising quantising)
{
    return must_open((LoaderOptions){.quantising = quantising});
}

LoadSizes check(Loader *loader)
{
    LoadSizes sizes;
    Error err = {0};
    cr_assert(loader_check(loader, &sizes, &err), "%s", err.message);
    return sizes;
}

static void record_pin(Backend *backend, void *host, u64 bytes)
{
    (void)backend;
    cr_assert((u64)host % 4096 == 0 && bytes % 4096 == 0 && bytes <= GIB);
    cr_assert_lt(pin_count, COUNT_OF(pins));
    pins[pin_count++] = (Copy){.from = host, .bytes = bytes};
}

int pin_holding(const void *start, u64 bytes)
{
    for (u32 i = 0; i < pin_count; i++) {
        const u8 *pinned = pins[i].from;
        if ((const u8 *)start >= pinned && (const u8 *)start + bytes <= pinned + pins[i].bytes)
            return (int)i;
    }
    return -1;
}

static void queue_upload(Backend *backend, void *to, const void *host, u64 bytes)
{
    (void)backend;
    cr_assert(pin_holding(host, bytes) >= 0 && upload_count < COUNT_OF(uploads));
    uploads[upload_count++] = (Copy){to, host, bytes};
}

static bool finish_uploads(Backend *backend, Error *err)
{
    (void)backend, (void)err;
    for (u32 i = 0; i < upload_count; i++)
        memcpy(uploads[i].to, uploads[i].from, uploads[i].bytes);
    upload_count = 0;
    return true;
}

typedef struct {
    u64 done_bytes;
    u64 total_bytes;
} Reported;

static void record_progress(void *context, const char *phase, u64 done_bytes, u64 total_bytes)
{
    Reported *reported = context;
    cr_assert(done_bytes >= reported->done_bytes && done_bytes <= total_bytes, "%s", phase);
    *reported = (Reported){done_bytes, total_bytes};
}

static bool try_read(Loader *loader, Error *err)
{
    check(loader);
    Backend backend = host_backend("test");
    backend.pin = record_pin;
    backend.upload = queue_upload;
    backend.finish = finish_uploads;
    Reported reported = {0};
    bool ok = loader_allocate(loader, &backend, err) &&
              loader_read(loader, &backend, (Progress){record_progress, &reported}, err);
    cr_expect(!ok || (reported.total_bytes > 0 && reported.done_bytes == reported.total_bytes));
    return ok;
}

void load(Loader *loader)
{
    Error err = {0};
    cr_assert(try_read(loader, &err), "%s", err.message);
}

void expect_open_fails(const char *cause)
{
    Error err = {0};
    cr_expect_null(try_open((LoaderOptions){0}, &err));
    expect_message(err, cause);
}

void expect_check_fails(Loader *loader, const char *cause)
{
    LoadSizes sizes;
    Error err = {0};
    cr_expect_not(loader_check(loader, &sizes, &err));
    expect_message(err, cause);
}

void expect_read_fails(Loader *loader, const char *cause)
{
    Error err = {0};
    cr_expect_not(try_read(loader, &err));
    expect_message(err, cause);
}

f32 weight_at(const Weight *weight, u32 row, u32 col)
{
    Arena scratch = test_arena;
    f32 *values = NEW(&scratch, f32, weight->cols);
    weight_decode_row(weight, row, values);
    return values[col];
}
