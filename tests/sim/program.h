// tests/sim/program.h: a decoded PTX module.
#pragma once
#include "tests/sim/sim.h"

#define LANES 32
#define ALL_LANES 0xFFFFFFFFu
#define SHARED_START 1024 // As on sm_90, a block's first shared address is not 0.
#define STATIC_SHARED_LIMIT (48 * 1024)
// The gap after static shared memory catches accesses that run from one kind into the other.
#define DYNAMIC_SHARED_START (64 * 1024)

// A piece of the module's text.
typedef struct {
    const char *start;
    u32 length;
} Text;

#define TEXT_ARG(text) (int)(text).length, (text).start

static inline bool text_equal(Text a, Text b)
{
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

static inline bool text_is(Text text, const char *word)
{
    return text_equal(text, (Text){word, (u32)strlen(word)});
}

typedef struct {
    Text file;
    u32 line;
} Place;

typedef enum {
    KIND_NONE,
    KIND_PREDICATE,
    KIND_BITS,
    KIND_UNSIGNED,
    KIND_SIGNED,
    KIND_FLOAT,
} TypeKind;

typedef struct {
    const char *name;
    TypeKind kind;
    u8 bits;
    u8 exponent_bits; // Of one element of a floating-point type.
    u8 mantissa_bits;
    bool is_pair;
} Type;

const Type *type_named(Text name); // NULL if there is none.

// Registers, constants and special registers are all rows of a warp's register file. A row is 32
// words, one for each lane; a 64-bit value takes two rows. A predicate is a lane mask in word 0.
typedef struct {
    u16 row;
    bool is_wide;
    bool is_negated : 1;
    bool is_predicate : 1;
} Operand;

enum {
    ROW_TRUE = 0, // All ones, 64 bits wide.
    ROW_SINK = 2, // The operand `_`.
    ROW_FIRST_FREE = 4,
};

typedef enum {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_PARAM
} Space;
typedef enum {
    ROUND_NEAREST,
    ROUND_ZERO,
    ROUND_DOWN,
    ROUND_UP,
    ROUND_AWAY
} Rounding;
typedef enum {
    COMBINE_NONE,
    COMBINE_AND,
    COMBINE_OR,
    COMBINE_XOR
} Combine;

// A comparison is the set of outcomes for which it holds.
enum {
    IS_LESS = 1,
    IS_EQUAL = 2,
    IS_GREATER = 4,
    IS_UNORDERED = 8
};

enum {
    HAS_FTZ = 1 << 0,
    HAS_SAT = 1 << 1,
    HAS_SATFINITE = 1 << 2,
    HAS_RELU = 1 << 3,
    HAS_NAN = 1 << 4,
    HAS_INTEGER_ROUNDING = 1 << 5,
    HAS_ORDERING = 1 << 6, // .volatile, .relaxed, .acquire or .release
    HAS_NC = 1 << 7,
};

typedef struct {
    const Type *type;      // The opcode's first.
    const Type *last_type; // The source's, in a conversion.
    u8 flags;
    u8 space;
    u8 rounding;
    u8 comparison;
    u8 combine;
    u8 vector; // Elements; 1 without .v2, .v4 or .v8.
} Modifiers;

typedef struct Warp Warp;
typedef struct Instruction Instruction;
typedef void Handler(Warp *warp, const Instruction *in, u32 lanes);

// Traits of an instruction. By default, its results are unset in the lanes where a source is.
enum {
    NEEDS_SET = 1 << 0,    // An unset source traps.
    TRACKS_UNSET = 1 << 1, // The handler calls mark_result() itself.
    JOINS_MASK = 1 << 2,   // Waits for the lanes that its last source names.
    JOINS_WARP = 1 << 3,   // Waits for all lanes.
    STEERS = 1 << 4,       // May move, end or suspend the running lanes.
};

// One row of the instruction set.
//
// `pattern` has dot-separated parts. A part lists alternatives with `|`; `?` before it makes it
// optional, and `*` allows any number. Types match in order, other parts in any order.
//
// `operands` has a letter for each operand. A digit after it asks for a vector of that length,
// `v` for the opcode's .vN, and `?` makes the operand optional.
//   results: d of the first type, r 32-bit, R 64-bit, x any width, p predicate
//   sources: s of the last type,  w 32-bit, W 64-bit, y any width, q predicate
//   z a source that may be a predicate or a value,
//   A the sums of a wgmma, any multiple of four; see parse_warpgroup_mma
//   a address (becomes a source and `offset`), l label
// Any result may be followed by `|predicate`, which becomes the next result.
typedef struct {
    const char *pattern;
    const char *operands;
    Handler *handler;
    u8 traits;
    u8 min_arch;
} Opcode;

// Each table ends with an empty row.
extern const Opcode integer_opcodes[], float_opcodes[], compare_opcodes[], move_opcodes[],
    convert_opcodes[], memory_opcodes[], copy_opcodes[], collective_opcodes[], matrix_opcodes[],
    scaled_matrix_opcodes[], control_opcodes[];

// `shape` tells forms of one opcode apart: how many elements the first two operands have.
const Opcode *opcode_find(Text name, const u32 shape[2], Modifiers *modifiers);

#define MAX_RESULTS 8
#define MAX_SOURCES 16

struct Instruction {
    Handler *handler;
    Operand guard;
    u8 traits;
    u8 result_count;
    u8 source_count;
    Operand results[MAX_RESULTS];
    Operand sources[MAX_SOURCES];
    i64 offset;        // Of the address, or the index that a branch goes to.
    i64 second_offset; // Of a copy's source.
    Modifiers is;
    Text name;
    Place place;
};

typedef struct {
    Operand operand;
    u64 value;
} Constant;

typedef struct {
    Operand operand;
    u32 which;
} SpecialRegister;

bool special_register_named(Text name, u32 *which);

typedef struct {
    u32 offset;
    u32 bytes;
} Parameter;

typedef struct CuFunction {
    Text name;
    LIST(Instruction) code;
    LIST(Text) row_names; // One for each row of the register file.
    LIST(Constant) constants;
    LIST(SpecialRegister) specials;
    LIST(Parameter) parameters;
    u32 parameter_bytes;
    u32 static_shared_bytes;
    u32 max_dynamic_shared_bytes;
    u32 required_block[3]; // Zeros without .reqntid.
    u32 max_threads;       // Zero without .maxntid.
    char *unparsed_text;   // Its module's, until the body has been parsed.
} Kernel;

typedef struct CuModule {
    char *text;
    u32 arch;
    bool is_lazy; // Parsing stops at the first kernel's body.
    LIST(Kernel) kernels;
} Module;

// Decodes module->text, or says in `err` what is wrong and where.
MUST_USE bool module_parse(Module *module, Error *err);
// Parses the body, if its module has left that for later.
CuResult kernel_complete(Kernel *kernel);
