#include "rt/cuda/self_check.h"

#include "rt/base/random.h"
#include "rt/cuda/experts_w4a4.h"
#include "rt/op/reference.h"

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

static bool decodes_right(Cuda *cuda)
{
    Table *table = NEW(cuda->arena, Table, 1); // Kept, because compiling also pushes to the arena.
    for (u32 row = 0; row < ROWS; row++) {
        for (u32 byte = 0; byte < ROW_BYTES; byte++)
            table->codes[row][byte] = (u8)byte;
        memset(table->scales[row], (int)row, sizeof table->scales[row]);
    }
    return decode_on_device(cuda, table) && is_decoded_right(table);
}

// One expert's down matrix, with more stages than the kernel has buffers, and a ragged tile.
#define DOWN_ROWS 128
#define DOWN_COLS 320
#define TOKENS 24

typedef struct {
    u8 codes[3][DOWN_ROWS * DOWN_COLS / 2]; // The slot starts here; gate and up are not used.
    u8 scales[DOWN_ROWS * DOWN_COLS / NVFP4_GROUP];
    f32 x[TOKENS][DOWN_COLS];
    u8 x_codes[TOKENS * DOWN_COLS / 2];
    bf16 y[TOKENS][DOWN_ROWS];
    u32 tile[4];
    u8 x_scales[TOKENS * DOWN_COLS / NVFP4_GROUP];
    f32 x_gains[TOKENS];
    u32 ids[TOKENS];
    u32 places[TOKENS];
    u32 first_tiles[2];
    f32 gains[3];
    f32 input_scales[2];
    const u8 *slot;
} Product;

static void fill_product(Product *product)
{
    Random random = {1};
    for (u32 i = 0; i < sizeof product->codes[0]; i++)
        product->codes[0][i] = (u8)random_next(&random);
    for (u32 i = 0; i < sizeof product->scales; i++)
        product->scales[i] = (u8)(0x30 + random_next(&random) % 24);
    for (u32 token = 0; token < TOKENS; token++) {
        product->places[token] = token;
        for (u32 col = 0; col < DOWN_COLS; col++) {
            f32 size = (f32)(1 + (token + col / NVFP4_GROUP) % 5); // Neighbouring scales differ.
            product->x[token][col] = size * ((f32)(random_next(&random) >> 40) * 0x1p-23f - 1);
        }
    }
    product->tile[2] = TOKENS;
    product->first_tiles[1] = 1;
    product->gains[0] = 1;
    product->input_scales[1] = 0.003f;
}

static Weight product_weight(const Product *product)
{
    return (Weight){FORMAT_NVFP4, DOWN_ROWS, DOWN_COLS, 1, product->codes[0], product->scales};
}

static bool multiply_on_device(Cuda *cuda, Product *host)
{
    Product *device = cuda_allocate(cuda, sizeof(Product));
    if (!device)
        return false;
    host->slot = device->codes[0];
    CU(cuda, cuMemcpyHtoDAsync_v2, device, host, sizeof(Product), cuda->stream);
    GemmExperts products = {
        .shape = &(Expert){.down = product_weight(device)},
        .experts = {.slots = &device->slot,
                    .gains = device->gains,
                    .input_scales = device->input_scales},
        .sorted = {TOKENS, device->places, .first_tiles = device->first_tiles,
                   .tiles = device->tile},
        .results = {device->y[0], DOWN_ROWS},
    };
    W4a4Experts work = {&products, device->ids, .hidden = device->x[0],
                        .rounded_hidden = {device->x_codes, device->x_scales, device->x_gains}};
    Lowering lowering = {.cuda = cuda, .tokens = TOKENS, .follows_transfer = true};
    cuda->pass = PASS_COMPILE;
    w4a4_down(&lowering, &work, (ExpertWave){0, 1});
    cuda->pass = PASS_RUN;
    w4a4_down(&lowering, &work, (ExpertWave){0, 1});
    return CU(cuda, cuMemcpyDtoHAsync_v2, host->y, device->y, sizeof host->y, cuda->stream) &&
           CU(cuda, cuStreamSynchronize, cuda->stream);
}

static bool multiplies_right(Cuda *cuda)
{
    Product *product = NEW(cuda->arena, Product, 1);
    fill_product(product);
    if (!multiply_on_device(cuda, product))
        return false;
    Weight weight = product_weight(product);
    for (u32 token = 0; token < TOKENS; token++) {
        f32 expected[DOWN_ROWS];
        reference_round_nvfp4(product->x[token], DOWN_COLS, product->input_scales[1]);
        reference_multiply(expected, &weight, product->x[token], *cuda->arena);
        f32 squares = 0;
        for (u32 row = 0; row < DOWN_ROWS; row++) {
            f32 error = bf16_to_f32(product->y[token][row]) - expected[row];
            squares += error * error;
        }
        // Rounding to bf16 moves no value by more than 2^-8 of itself.
        if (!(squares <= 0x1p-16f * reference_dot(expected, expected, DOWN_ROWS)))
            return false;
    }
    return true;
}

bool self_check(Cuda *cuda)
{
    if (cuda->arch != 120)
        return true;
    const char *fault = NULL;
    if (!decodes_right(cuda))
        fault = "decode";
    else if (!multiplies_right(cuda))
        fault = "multiply";
    if (fault && cuda_ok(cuda)) {
        log_line("nibble: the sm_120 kernels %s FP4 wrongly on this card, so the sm_90 kernels "
                 "will run instead; please report the card and its driver version",
                 fault);
        cuda->arch = 90;
    }
    return cuda_ok(cuda);
}
