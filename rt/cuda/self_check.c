#include "rt/cuda/self_check.h"

// A row holds every byte of two codes, and its number is its scale: each e4m3 from 0 to 448.
#define ROW_BYTES 256
#define COLS (2 * ROW_BYTES)
#define ROWS 0x7F

typedef struct {
    u8 codes[ROWS][ROW_BYTES];
    u8 scales[ROWS][COLS / NVFP4_GROUP];
    f32 decoded[ROWS][COLS];
} Table;

static Weight table_weight(const Table *table)
{
    return (Weight){FORMAT_NVFP4, ROWS, COLS, 1, table->codes[0], table->scales[0]};
}

static bool decode_on_device(Cuda *cuda, Table *host)
{
    Table *device = cuda_allocate(cuda, sizeof(Table));
    if (!CU(cuda, cuMemcpyHtoDAsync_v2, device, host, sizeof(Table), cuda->stream))
        return false;
    DequantizeOp op = {table_weight(device), 1, {device->decoded[0], COLS}};
    Lowering lowering = {.cuda = cuda, .tokens = ROWS, .follows_transfer = true};
    cuda->pass = PASS_COMPILE;
    cuda_dequantize(&lowering, &op);
    cuda->pass = PASS_RUN;
    cuda_dequantize(&lowering, &op);
    return CU(cuda, cuMemcpyDtoHAsync_v2, host, device, sizeof(Table), cuda->stream) &&
           CU(cuda, cuStreamSynchronize, cuda->stream);
}

static bool is_decoded_right(const Table *table)
{
    Weight weight = table_weight(table);
    for (u32 row = 0; row < ROWS; row++) {
        f32 expected[COLS];
        weight_decode_row(&weight, row, expected);
        for (u32 col = 0; col < COLS; col++) {
            if (table->decoded[row][col] != expected[col])
                return false;
        }
    }
    return true;
}

bool self_check(Cuda *cuda)
{
    if (cuda->arch != 120)
        return true;
    Table *table = NEW(cuda->arena, Table, 1); // Kept, because compiling also pushes to the arena.
    for (u32 row = 0; row < ROWS; row++) {
        for (u32 byte = 0; byte < ROW_BYTES; byte++)
            table->codes[row][byte] = (u8)byte;
        memset(table->scales[row], (int)row, sizeof table->scales[row]);
    }
    if (!decode_on_device(cuda, table))
        return false;
    if (!is_decoded_right(table)) {
        log_line("nibble: the sm_120 kernels decode FP4 wrongly on this card, so the sm_90 kernels "
                 "will run instead; please report the card and its driver version");
        cuda->arch = 90;
    }
    return true;
}
