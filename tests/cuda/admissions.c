// On the simulator a gap is long enough for any expert, so parts need a driver of their own.
#include "rt/cuda/admissions.h"

#include <criterion/criterion.h>

#include "rt/base/random.h"

#define ROWS 96
#define COLS 160
#define CODE_BYTES (ROWS * COLS / 2ul)
#define SCALE_BYTES (ROWS * COLS / 16ul)
#define SLOT_BYTES (3 * (CODE_BYTES + SCALE_BYTES))
#define EXPERTS 3

static u64 copied_bytes;
static u64 recorded_events;

static CuResult copy(void *to, const void *from, u64 bytes, CuStream stream)
{
    (void)stream;
    memcpy(to, from, bytes);
    copied_bytes += bytes;
    return 0;
}

static CuResult record(CuEvent event, CuStream stream)
{
    (void)event;
    (void)stream;
    cr_expect_eq(copied_bytes, ++recorded_events * SLOT_BYTES);
    return 0;
}

// Gate and up are neighbours, and the other pieces are not.
static Expert scattered_expert(const u8 *bank)
{
    const u8 *scales = bank + 3 * CODE_BYTES;
    Weight shape = {.format = FORMAT_NVFP4, .rows = ROWS, .cols = COLS};
    Expert expert = {.gate = shape, .up = shape, .down = shape};
    expert.gate.codes = bank;
    expert.up.codes = bank + CODE_BYTES;
    expert.down.codes = bank + 2 * CODE_BYTES;
    expert.up.scales = scales;
    expert.gate.scales = scales + SCALE_BYTES;
    expert.down.scales = scales + 2 * SCALE_BYTES;
    return expert;
}

Test(admissions, parts_of_any_size_fill_the_slots_as_the_kernels_read_them)
{
    static u8 banks[EXPERTS][SLOT_BYTES];
    static u8 slots[EXPERTS][SLOT_BYTES];
    Random random = {1};
    Expert experts[EXPERTS];
    for (u32 id = 0; id < EXPERTS; id++) {
        for (u64 i = 0; i < SLOT_BYTES; i++)
            banks[id][i] = (u8)random_next(&random);
        experts[id] = scattered_expert(banks[id]);
    }
    ExpertLayer layer = {.experts = experts, .count = EXPERTS};

    for (u64 part_bytes = 5000; part_bytes < 4 * SLOT_BYTES; part_bytes *= 2) {
        ExpertStore store = {.slot_bytes = SLOT_BYTES, .reserved_count = EXPERTS};
        Cuda cuda = {.experts = &store};
        cuda.driver.cuMemcpyHtoDAsync_v2 = copy;
        cuda.driver.cuEventRecord = record;
        for (u32 id = 0; id < EXPERTS; id++)
            store.admissions[id] = (Admission){&layer, id, slots[id]};
        memset(slots, 0, sizeof slots);
        copied_bytes = recorded_events = 0;
        for (u64 calls = 1; admissions_waiting(&store) > 0; calls++) {
            admissions_send(&cuda, part_bytes);
            cr_assert(copied_bytes <= calls * part_bytes && calls < 100);
        }
        cr_expect_eq(recorded_events, EXPERTS);

        for (u32 id = 0; id < EXPERTS; id++) {
            const Weight *order[] = {&experts[id].down, &experts[id].gate, &experts[id].up};
            for (u32 i = 0; i < COUNT_OF(order); i++) {
                cr_expect_arr_eq(slots[id] + i * CODE_BYTES, order[i]->codes, CODE_BYTES);
                cr_expect_arr_eq(slots[id] + 3 * CODE_BYTES + i * SCALE_BYTES, order[i]->scales,
                                 SCALE_BYTES);
            }
        }
    }
}
