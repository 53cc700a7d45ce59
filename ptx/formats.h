// ptx/formats.h: the forms of a weight matrix, numbered for both C and PTX.
#pragma once

#define FORMAT_BF16 0
#define FORMAT_FP8 1   // e4m3 codes.
#define FORMAT_MXFP8 2 // e4m3 codes, and an e8m0 scale for each 32 columns.
#define FORMAT_NVFP4 3 // e2m1 codes, even column in the low nibble; an e4m3 scale for each 16.
#define FORMAT_COUNT 4

#define MXFP8_GROUP 32
#define NVFP4_GROUP 16
