#include "rt/cuda/driver.h"

#include "rt/base/os.h"

static bool find_call(void *library, const char *name, void *call, Error *err)
{
    void *address = os_library_symbol(library, name);
    if (!address)
        return fail(err, ERR_DEVICE, "the NVIDIA driver lacks %s; install driver 535 or newer",
                    name);
    memcpy(call, (void *)&address, sizeof address);
    return true;
}

bool driver_load(Driver *driver, Error *err)
{
    void *library = os_library_open("libcuda.so.1", err);
    if (!library)
        return fail(err, ERR_DEVICE, "no NVIDIA driver is installed (%s); use --device cpu",
                    err->message);
#define FIND_CALL(name, ...) find_call(library, #name, (void *)&driver->name, err) &&
    return DRIVER_CALLS(FIND_CALL) true;
}
