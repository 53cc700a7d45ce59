#include "tests/support/sm_120.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#include "rt/base/os.h"
#include "rt/cuda/cuda.h"

const Backend *open_sm_120_or_skip(void)
{
    setenv("NIBBLE_SIM_ARCH", "sm_120", 1); // Each test has its own process.
    Arena arena = arena_reserve(GIB);
    Error err = {0};
    Backend *backend = cuda_open(&arena, (CudaOptions){.target = "sm_120"}, &err);
    if (!backend && err.kind == ERR_USAGE)
        cr_skip_test("this card is not sm_120");
    cr_assert(backend != NULL, "%s", err.message);
    return backend;
}
