#include "rt/cuda/self_check.h"

#include "rt/base/random.h"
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

// More stages than the kernel has buffers, and a ragged tile.
#define PRODUCT_ROWS 40
#define PRODUCT_COLS 384
#define TOKENS 24

typedef struct {
    u8 codes[PRODUCT_ROWS * PRODUCT_COLS];
    u8 scales[PRODUCT_ROWS * PRODUCT_COLS / NVFP4_GROUP];
    f32 x[TOKENS][PRODUCT_COLS];
    f32 y[TOKENS][PRODUCT_ROWS];
} Product;

typedef struct {
    Product product;
    _Alignas(256) u8 scratch[2 * TOKENS * PRODUCT_COLS];
} DeviceMemory;

static void fill_product(Product *product, u32 format)
{
    Random random = {1};
    u8 code_mask = format == FORMAT_NVFP4 ? 0xFF : 0xBF; // No NaN.
    for (u32 i = 0; i < sizeof product->codes; i++)
        product->codes[i] = (u8)random_next(&random) & code_mask;
    for (u32 i = 0; i < sizeof product->scales; i++) {
        u64 pick = random_next(&random);
        product->scales[i] = (u8)(format == FORMAT_NVFP4 ? 0x30 + pick % 24 : 0x7E + pick % 3);
    }
    for (u32 token = 0; token < TOKENS; token++) {
        for (u32 col = 0; col < PRODUCT_COLS; col++) {
            f32 size = (f32)(1 + (token + col / MXFP8_GROUP) % 5); // Neighbouring scales differ.
            product->x[token][col] = size * random_between(&random, -1, 1);
        }
    }
}

static Weight product_weight(const Product *product, u32 format)
{
    return (Weight){format, PRODUCT_ROWS, PRODUCT_COLS, 1, product->codes, product->scales, true};
}

static bool multiply_on_device(Cuda *cuda, Product *host, DeviceMemory *memory, u32 format)
{
    Product *device = &memory->product;
    CU(cuda, cuMemcpyHtoDAsync_v2, device, host, sizeof(Product), cuda->stream);
    LinearOp op = {{INPUT_PLAIN, {device->x[0], PRODUCT_COLS}},
                   {product_weight(device, format)},
                   .part_count = 1,
                   .out = {OUTPUT_STORE, {device->y[0], PRODUCT_ROWS}}};
    const Pass passes[] = {PASS_COMPILE, PASS_RUN};
    for (u32 i = 0; i < COUNT_OF(passes); i++) {
        Lowering lowering = {
            .cuda = cuda, .tokens = TOKENS, .scratch = memory->scratch, .follows_transfer = true};
        cuda->pass = passes[i];
        cuda_linear_prefill(&lowering, &op);
        ASSERT(lowering.scratch_used <= sizeof memory->scratch);
    }
    return CU(cuda, cuMemcpyDtoHAsync_v2, host->y, device->y, sizeof host->y, cuda->stream) &&
           CU(cuda, cuStreamSynchronize, cuda->stream);
}

static bool multiplies_right(Cuda *cuda, DeviceMemory *memory, u32 format)
{
    Product *product = NEW(cuda->arena, Product, 1);
    fill_product(product, format);
    if (!multiply_on_device(cuda, product, memory, format))
        return false;
    Weight weight = product_weight(product, format);
    for (u32 token = 0; token < TOKENS; token++) {
        f32 expected[PRODUCT_ROWS];
        reference_round_input(product->x[token], &weight, 0);
        reference_multiply(expected, &weight, product->x[token], *cuda->arena);
        f32 squares = 0;
        for (u32 row = 0; row < PRODUCT_ROWS; row++) {
            f32 error = product->y[token][row] - expected[row];
            squares += error * error;
        }
        // 2^-8 allows for an FP8 mma that keeps fewer bits of its sums than f32 has.
        if (!(squares <= 0x1p-16f * reference_dot(expected, expected, PRODUCT_ROWS)))
            return false;
    }
    return true;
}

// NULL if there is none.
static const char *find_fault(Cuda *cuda)
{
    DeviceMemory *memory = cuda_allocate(cuda, sizeof(DeviceMemory));
    if (!memory)
        return NULL;
    if (cuda->arch == 89)
        return multiplies_right(cuda, memory, FORMAT_FP8) ? NULL : "multiply FP8";
    if (!decodes_right(cuda))
        return "decode FP4";
    if (!multiplies_right(cuda, memory, FORMAT_NVFP4))
        return "multiply FP4";
    return multiplies_right(cuda, memory, FORMAT_MXFP8) ? NULL : "multiply FP8";
}

bool self_check(Cuda *cuda)
{
    if (cuda->arch != 120 && cuda->arch != 89)
        return true;
    const char *fault = find_fault(cuda);
    u32 older = cuda->arch == 120 ? 90 : 80;
    if (fault && cuda_ok(cuda)) {
        log_line("nibble: the sm_%u kernels %s wrongly on this card, so the sm_%u kernels will run "
                 "instead; please report the card and its driver version",
                 cuda->arch, fault, older);
        cuda->arch = older;
    }
    return cuda_ok(cuda);
}
