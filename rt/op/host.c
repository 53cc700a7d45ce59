#include "rt/op/host.h"

#include "rt/base/os.h"

// Host memory is planned by the engine, against what the system has available.
static u64 host_free_bytes(Backend *backend)
{
    (void)backend;
    return UINT64_MAX;
}

static void *host_allocate(Backend *backend, u64 bytes, Error *err)
{
    (void)backend;
    return os_map(bytes, err);
}

static void host_pin(Backend *backend, void *host, u64 bytes)
{
    (void)backend, (void)host, (void)bytes;
}

static void *host_map(Backend *backend, void *host, u64 bytes)
{
    (void)backend, (void)bytes;
    return host;
}

static void host_make_room(Backend *backend, u32 plan)
{
    (void)backend, (void)plan;
}

static void host_fit_context(Backend *backend, u32 tokens, bool may_shrink)
{
    (void)backend, (void)tokens, (void)may_shrink;
}

static void host_copy(Backend *backend, void *to, const void *from, u64 bytes)
{
    (void)backend;
    memcpy(to, from, bytes);
}

static void host_download_aside(Backend *backend, bool is_on)
{
    (void)backend, (void)is_on;
}

static void host_rejoin(Backend *backend)
{
    (void)backend;
}

static bool host_finish(Backend *backend, Error *err)
{
    (void)backend, (void)err;
    return true;
}

static void host_mark(Backend *backend, u32 number)
{
    (void)backend, (void)number;
}

static bool host_await(Backend *backend, u32 number, Error *err)
{
    (void)number;
    return backend->finish(backend, err);
}

Backend host_backend(const char *name)
{
    return (Backend){
        .name = name,
        .is_host = true,
        .free_bytes = host_free_bytes,
        .allocate = host_allocate,
        .pin = host_pin,
        .map = host_map,
        .make_room = host_make_room,
        .fit_context = host_fit_context,
        .upload = host_copy,
        .download = host_copy,
        .transfer_strided = backend_transfer_pieces,
        .download_aside = host_download_aside,
        .rejoin = host_rejoin,
        .copy = host_copy,
        .finish = host_finish,
        .mark = host_mark,
        .await = host_await,
    };
}
