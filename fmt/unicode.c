#include "fmt/unicode.h"

// The bytes at one offset: a character, or the longest start of one (one byte, at least).
typedef struct {
    u32 length;
    u32 full_length; // What the first byte promises; 0 if it starts no character.
} Sequence;

static bool is_continuation(char byte)
{
    return ((u8)byte & 0xC0) == 0x80;
}

static Sequence sequence_at(Str bytes, u64 offset)
{
    u8 first = (u8)bytes.at[offset];
    if (first < 0x80)
        return (Sequence){1, 1};
    if (first < 0xC2 || first > 0xF4)
        return (Sequence){1, 0};

    // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
    u8 low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    u8 high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    Sequence sequence = {1, first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4};
    while (sequence.length < sequence.full_length && offset + sequence.length < bytes.length) {
        u8 byte = (u8)bytes.at[offset + sequence.length];
        if (byte < low || byte > high)
            break;
        low = 0x80;
        high = 0xBF;
        sequence.length++;
    }
    return sequence;
}

static bool is_ascii_word(const char *at)
{
    u64 word;
    memcpy(&word, at, sizeof word);
    return !(word & 0x8080808080808080);
}

u64 utf8_valid_length(Str bytes)
{
    u64 offset = 0;
    while (offset < bytes.length) {
        if (bytes.length - offset >= sizeof(u64) && is_ascii_word(bytes.at + offset)) {
            offset += sizeof(u64);
            continue;
        }
        Sequence sequence = sequence_at(bytes, offset);
        if (sequence.length != sequence.full_length)
            break;
        offset += sequence.length;
    }
    return offset;
}

bool utf8_is_valid(Str bytes)
{
    return utf8_valid_length(bytes) == bytes.length;
}

u64 utf8_complete_length(Str bytes)
{
    for (u64 tail = 1; tail <= MIN(bytes.length, 3); tail++) {
        Sequence sequence = sequence_at(bytes, bytes.length - tail);
        if (sequence.length == tail && sequence.full_length > tail)
            return bytes.length - tail;
    }
    return bytes.length;
}

void utf8_append_lossy(Text *out, Str bytes)
{
    while (bytes.length) {
        u64 taken = utf8_valid_length(bytes);
        text_append(out, str_slice(bytes, 0, taken));
        if (taken < bytes.length)
            utf8_append(out, utf8_next(bytes, &taken));
        bytes = str_slice(bytes, taken, bytes.length);
    }
}

void utf8_append(Text *out, u32 character)
{
    static const u8 first_bits[] = {0, 0, 0xC0, 0xE0, 0xF0};
    u32 length = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    char bytes[4];
    for (u32 i = length - 1; i > 0; i--, character >>= 6)
        bytes[i] = (char)(0x80 | (character & 0x3F));
    bytes[0] = (char)(first_bits[length] | character);
    text_append(out, (Str){bytes, length});
}

u32 utf8_next(Str text, u64 *offset)
{
    Sequence sequence = sequence_at(text, *offset);
    const u8 *bytes = (const u8 *)text.at + *offset;
    *offset += sequence.length;
    if (sequence.length != sequence.full_length)
        return UNICODE_REPLACEMENT;
    u32 character = sequence.length == 1 ? bytes[0] : bytes[0] & (0x7Fu >> sequence.length);
    for (u32 i = 1; i < sequence.length; i++)
        character = character << 6 | (bytes[i] & 0x3F);
    return character;
}

u32 utf8_previous(Str text, u64 *offset)
{
    do
        --*offset;
    while (*offset > 0 && is_continuation(text.at[*offset]));
    u64 start = *offset;
    return utf8_next(text, &start);
}

u64 utf8_count(Str text)
{
    u64 count = 0;
    for (u64 i = 0; i < text.length; i++)
        count += !is_continuation(text.at[i]);
    return count;
}
