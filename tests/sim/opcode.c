// Finds an opcode's row in the instruction tables, and reads its modifiers.
#include "tests/sim/program.h"

#define MAX_PARTS 16

static const Type types[] = {
    {"pred", KIND_PREDICATE, 1},
    {"b8", KIND_BITS, 8},
    {"b16", KIND_BITS, 16},
    {"b32", KIND_BITS, 32},
    {"b64", KIND_BITS, 64},
    {"u8", KIND_UNSIGNED, 8},
    {"u16", KIND_UNSIGNED, 16},
    {"u32", KIND_UNSIGNED, 32},
    {"u64", KIND_UNSIGNED, 64},
    {"s8", KIND_SIGNED, 8},
    {"s16", KIND_SIGNED, 16},
    {"s32", KIND_SIGNED, 32},
    {"s64", KIND_SIGNED, 64},
    {"ue4m3", KIND_BITS, 8}, // Only ever packed in a word.
    {"ue8m0", KIND_BITS, 8},
    {"f64", KIND_FLOAT, 64, 11, 52},
    {"f32", KIND_FLOAT, 32, 8, 23},
    {"tf32", KIND_FLOAT, 32, 8, 10},
    {"f16", KIND_FLOAT, 16, 5, 10},
    {"bf16", KIND_FLOAT, 16, 8, 7},
    {"e4m3", KIND_FLOAT, 8, 4, 3},
    {"f16x2", KIND_FLOAT, 32, 5, 10, true},
    {"bf16x2", KIND_FLOAT, 32, 8, 7, true},
    {"e5m2x2", KIND_FLOAT, 16, 5, 2, true},
    {"e4m3x2", KIND_FLOAT, 16, 4, 3, true},
    {"e2m1x2", KIND_FLOAT, 8, 2, 1, true},
};

const Type *type_named(Text name)
{
    for (u32 i = 0; i < COUNT_OF(types); i++)
        if (text_is(name, types[i].name))
            return &types[i];
    return NULL;
}

#define ORDERED (IS_LESS | IS_EQUAL | IS_GREATER)

static const struct {
    const char *name;
    Modifiers sets;
} modifier_words[] = {
    {"ftz", {.flags = HAS_FTZ}},
    {"sat", {.flags = HAS_SAT}},
    {"satfinite", {.flags = HAS_SATFINITE}},
    {"relu", {.flags = HAS_RELU}},
    {"NaN", {.flags = HAS_NAN}},
    {"nc", {.flags = HAS_NC}},
    {"volatile", {.flags = HAS_ORDERING}},
    {"relaxed", {.flags = HAS_ORDERING}},
    {"acquire", {.flags = HAS_ORDERING}},
    {"release", {.flags = HAS_ORDERING}},
    {"global", {.space = SPACE_GLOBAL}},
    {"shared", {.space = SPACE_SHARED}},
    {"shared::cta", {.space = SPACE_SHARED}},
    {"param", {.space = SPACE_PARAM}},
    {"rz", {.rounding = ROUND_ZERO}},
    {"rm", {.rounding = ROUND_DOWN}},
    {"rp", {.rounding = ROUND_UP}},
    {"rna", {.rounding = ROUND_AWAY}},
    {"rni", {.flags = HAS_INTEGER_ROUNDING}},
    {"rzi", {.flags = HAS_INTEGER_ROUNDING, .rounding = ROUND_ZERO}},
    {"rmi", {.flags = HAS_INTEGER_ROUNDING, .rounding = ROUND_DOWN}},
    {"rpi", {.flags = HAS_INTEGER_ROUNDING, .rounding = ROUND_UP}},
    {"and", {.combine = COMBINE_AND}},
    {"or", {.combine = COMBINE_OR}},
    {"xor", {.combine = COMBINE_XOR}},
    {"v2", {.vector = 2}},
    {"v4", {.vector = 4}},
    {"v8", {.vector = 8}},
    {"eq", {.comparison = IS_EQUAL}},
    {"ne", {.comparison = IS_LESS | IS_GREATER}},
    {"lt", {.comparison = IS_LESS}},
    {"lo", {.comparison = IS_LESS}},
    {"le", {.comparison = IS_LESS | IS_EQUAL}},
    {"ls", {.comparison = IS_LESS | IS_EQUAL}},
    {"gt", {.comparison = IS_GREATER}},
    {"hi", {.comparison = IS_GREATER}},
    {"ge", {.comparison = IS_GREATER | IS_EQUAL}},
    {"hs", {.comparison = IS_GREATER | IS_EQUAL}},
    {"equ", {.comparison = IS_UNORDERED | IS_EQUAL}},
    {"neu", {.comparison = IS_UNORDERED | IS_LESS | IS_GREATER}},
    {"ltu", {.comparison = IS_UNORDERED | IS_LESS}},
    {"leu", {.comparison = IS_UNORDERED | IS_LESS | IS_EQUAL}},
    {"gtu", {.comparison = IS_UNORDERED | IS_GREATER}},
    {"geu", {.comparison = IS_UNORDERED | IS_GREATER | IS_EQUAL}},
    {"num", {.comparison = ORDERED}},
    {"nan", {.comparison = IS_UNORDERED}},
};

typedef struct {
    Text items[MAX_PARTS];
    u32 count;
    u32 type_parts; // A bit for each part that is a type.
} Parts;

// Removes and returns what comes before the first `separator`.
static Text cut(Text *text, char separator)
{
    const char *found = memchr(text->start, separator, text->length);
    Text head = {text->start, found ? (u32)(found - text->start) : text->length};
    u32 used = head.length + (found != NULL);
    *text = (Text){text->start + used, text->length - used};
    return head;
}

static bool is_among(Text part, Text alternatives)
{
    while (alternatives.length)
        if (text_equal(part, cut(&alternatives, '|')))
            return true;
    return false;
}

static bool matches(const char *whole_pattern, const Parts *parts)
{
    Text pattern = {whole_pattern, (u32)strlen(whole_pattern)};
    if (!is_among(parts->items[0], cut(&pattern, '.')))
        return false;
    u32 unused = (1u << parts->count) - 2;
    while (pattern.length) {
        Text wanted = cut(&pattern, '.');
        bool repeats = *wanted.start == '*';
        bool is_optional = repeats || *wanted.start == '?';
        wanted = (Text){wanted.start + is_optional, wanted.length - is_optional};

        u32 unused_types = unused & parts->type_parts;
        u32 candidates = (unused & ~unused_types) | (unused_types & -unused_types);
        u32 found = 0;
        for (u32 i = 1; i < parts->count && (repeats || !found); i++)
            if (candidates >> i & 1 && is_among(parts->items[i], wanted))
                found |= 1u << i;
        if (!found && !is_optional)
            return false;
        unused &= ~found;
    }
    return !unused;
}

static void read_modifier(Text part, Modifiers *modifiers)
{
    for (u32 i = 0; i < COUNT_OF(modifier_words); i++) {
        if (!text_is(part, modifier_words[i].name))
            continue;
        const Modifiers *sets = &modifier_words[i].sets;
        modifiers->flags |= sets->flags;
        modifiers->space = modifiers->space ? modifiers->space : sets->space;
        modifiers->rounding |= sets->rounding;
        modifiers->comparison |= sets->comparison;
        modifiers->combine |= sets->combine;
        modifiers->vector = MAX(modifiers->vector, sets->vector);
    }
}

// Only mov has forms that differ in nothing but their vectors.
static bool fits_shape(const Opcode *opcode, const u32 shape[2])
{
    if (strncmp(opcode->pattern, "mov.", 4) != 0)
        return true;
    const char *letter = opcode->operands;
    for (u32 i = 0; i < 2; i++) {
        letter++;
        u32 length = *letter == '2' || *letter == '4' ? (u32)(*letter++ - '0') : 1;
        if (length != shape[i])
            return false;
    }
    return true;
}

static const Opcode *search(Text name, const u32 shape[2], Modifiers *modifiers)
{
    static const Opcode *const tables[] = {
        integer_opcodes, float_opcodes,         compare_opcodes, move_opcodes,
        convert_opcodes, memory_opcodes,        copy_opcodes,    collective_opcodes,
        matrix_opcodes,  scaled_matrix_opcodes, control_opcodes,
    };
    const Type *word = type_named((Text){"b32", 3});
    *modifiers = (Modifiers){.type = word, .last_type = word, .vector = 1};
    Parts parts = {.items = {cut(&name, '.')}, .count = 1};
    for (; name.length; parts.count++) {
        if (parts.count == MAX_PARTS)
            return NULL;
        Text part = parts.items[parts.count] = cut(&name, '.');
        const Type *type = type_named(part);
        if (type) {
            modifiers->type = parts.type_parts ? modifiers->type : type;
            modifiers->last_type = type;
            parts.type_parts |= 1u << parts.count;
        }
        read_modifier(part, modifiers);
    }
    for (u32 table = 0; table < COUNT_OF(tables); table++)
        for (const Opcode *opcode = tables[table]; opcode->pattern; opcode++)
            if (matches(opcode->pattern, &parts) && fits_shape(opcode, shape))
                return opcode;
    return NULL;
}

const Opcode *opcode_find(Text name, const u32 shape[2], Modifiers *modifiers)
{
    // Unrolled kernels repeat a few dozen opcodes thousands of times.
    typedef struct {
        char name[120];
        u32 shape[2];
        const Opcode *opcode;
        Modifiers modifiers;
    } Memo;
    static Memo memos[2039];

    u32 hash = shape[0] * 5 + shape[1];
    for (u32 i = 0; i < name.length; i++)
        hash = hash * 31 + (u8)name.start[i];
    Memo *memo = &memos[hash % COUNT_OF(memos)];
    if (!text_is(name, memo->name) || memo->shape[0] != shape[0] || memo->shape[1] != shape[1]) {
        snprintf(memo->name, sizeof memo->name, "%.*s", TEXT_ARG(name));
        memcpy(memo->shape, shape, sizeof memo->shape);
        memo->opcode = search(name, shape, &memo->modifiers);
    }
    *modifiers = memo->modifiers;
    return memo->opcode;
}
