// Which bytes each id stands for: the model's vocabulary and the added tokens.
#include "fmt/tokenizer/parts.h"
#include "fmt/unicode.h"

// The file spells a visible Latin-1 byte as itself, and the other 68, in order, from U+0100.
#define ALPHABET_LIMIT (256 + 68)
#define NOT_A_BYTE (-1)

typedef struct {
    Arena *keep;
    Tokenizer *tokenizer;
    i16 byte_of[ALPHABET_LIMIT];
    TokenTable by_spelling;
    u32 next_added_id;
    Error *err;
} Reader;

static void fill_alphabet(i16 *byte_of)
{
    u32 stand_in = 256;
    for (i16 byte = 0; byte < 256; byte++) {
        bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        byte_of[byte] = is_visible ? byte : NOT_A_BYTE;
        if (!is_visible)
            byte_of[stand_in++] = byte;
    }
}

// False when `spelling` has a character outside the alphabet.
static bool unspell(const Reader *reader, Str spelling, char *bytes, u64 *length)
{
    *length = 0;
    for (u64 offset = 0; offset < spelling.length;) {
        u32 character = utf8_next(spelling, &offset);
        if (character >= ALPHABET_LIMIT || reader->byte_of[character] == NOT_A_BYTE)
            return false;
        bytes[(*length)++] = (char)reader->byte_of[character];
    }
    return true;
}

static bool keep_verbatim(Reader *reader, Str text, u32 id)
{
    char *bytes = TRY_NEW(reader->keep, char, text.length, reader->err);
    if (bytes)
        reader->tokenizer->bytes[id] = (Str){memcpy(bytes, text.at, text.length), text.length};
    return bytes;
}

static bool read_token(Reader *reader, Str spelling, u32 id)
{
    table_put(&reader->by_spelling, spelling, id);
    char *bytes = TRY_NEW(reader->keep, char, spelling.length, reader->err);
    u64 length;
    if (!bytes)
        return false;
    if (!unspell(reader, spelling, bytes, &length))
        return keep_verbatim(reader, spelling, id);
    reader->tokenizer->bytes[id] = (Str){bytes, length};
    table_put(&reader->tokenizer->bpe.by_bytes, (Str){bytes, length}, id);
    for (u64 i = 0; i < length; i++) {
        u32 *longest = &reader->tokenizer->longest_with[(u8)bytes[i]];
        *longest = MAX(*longest, (u32)length);
    }
    return true;
}

static u32 id_of(const JsonMember *entry)
{
    i64 id;
    return json_to_i64(&entry->value, &id) && id >= 0 && id < TOKEN_ID_LIMIT ? (u32)id : NO_TOKEN;
}

static bool read_tokens(Reader *reader, const Json *vocab, u32 added_count)
{
    Tokenizer *tokenizer = reader->tokenizer;
    for (u32 i = 0; i < vocab->count; i++) {
        u32 id = id_of(&vocab->members[i]);
        if (id == NO_TOKEN)
            return fail(reader->err, ERR_INPUT, "the id of token %.*s is not a number below %u",
                        STR_ARG(vocab->members[i].key), TOKEN_ID_LIMIT);
        tokenizer->id_limit = MAX(tokenizer->id_limit, id + 1);
    }
    u64 capacity = (u64)MAX(tokenizer->id_limit, vocab->count) + added_count;
    tokenizer->bytes = TRY_NEW(reader->keep, Str, capacity, reader->err);
    tokenizer->is_special = TRY_NEW(reader->keep, bool, capacity, reader->err);
    if (!tokenizer->bytes || !tokenizer->is_special ||
        !table_create(reader->keep, vocab->count, &tokenizer->bpe.by_bytes, reader->err))
        return false;
    for (u32 i = 0; i < vocab->count; i++)
        if (!read_token(reader, vocab->members[i].key, id_of(&vocab->members[i])))
            return false;
    return true;
}

static bool read_missing_byte_rule(Reader *reader, const Json *model)
{
    Bpe *bpe = &reader->tokenizer->bpe;
    bool lacks_bytes = false;
    for (u32 byte = 0; byte < 256; byte++) {
        bpe->byte_ids[byte] = table_get(&bpe->by_bytes, (Str){&(char){(char)byte}, 1});
        lacks_bytes |= bpe->byte_ids[byte] == NO_TOKEN;
    }
    const Json *unknown = json_get(model, "unk_token");
    bool names_unknown = unknown && unknown->kind == JSON_STRING;
    bpe->unknown_id = names_unknown ? table_get(&reader->by_spelling, unknown->text) : NO_TOKEN;
    bpe->fuses_unknown = component_flag(model, "fuse_unk");
    if (lacks_bytes && component_flag(model, "byte_fallback"))
        return fail(reader->err, ERR_INPUT, "the model's byte_fallback is not supported");
    if (lacks_bytes && names_unknown && bpe->unknown_id == NO_TOKEN)
        return fail(reader->err, ERR_INPUT, "the model's unk_token is not in its vocabulary");
    return true;
}

static bool read_added_token(Reader *reader, Arena scratch, const Json *entry)
{
    Tokenizer *tokenizer = reader->tokenizer;
    const Json *field = json_get(entry, "content");
    if (!field || field->kind != JSON_STRING)
        return fail(reader->err, ERR_INPUT, "an added token has no content");
    Str content = field->text;
    if (!content.length)
        return true;
    if (component_flag(entry, "single_word"))
        return fail(reader->err, ERR_INPUT, "single_word is not supported, on added token %.*s",
                    STR_ARG(content));

    // `tokenizers` numbers new tokens in order after the vocabulary, whatever ids the file gives.
    u32 id = table_get(&reader->by_spelling, content);
    if (id == NO_TOKEN) {
        id = reader->next_added_id++;
        table_put(&reader->by_spelling, content, id);
        tokenizer->id_limit = MAX(tokenizer->id_limit, id + 1);
        if (!keep_verbatim(reader, content, id))
            return false;
    }
    AddedToken token = {.id = id,
                        .is_special = component_flag(entry, "special"),
                        .takes_space_before = component_flag(entry, "lstrip"),
                        .takes_space_after = component_flag(entry, "rstrip")};
    tokenizer->is_special[id] = token.is_special;

    if (!component_flag(entry, "normalized"))
        return added_insert(reader->keep, &tokenizer->added_raw, content, token, reader->err);
    if (tokenizer->normalizes && !unicode_nfc(&scratch, content, &content, reader->err))
        return false;
    return added_insert(reader->keep, &tokenizer->added_normalized, content, token, reader->err);
}

static bool check_model(const Json *model, Error *err)
{
    if (!model || (json_get(model, "type") && !json_is_string(json_get(model, "type"), "BPE")))
        return component_refuse("model", model, err);
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (u32 i = 0; i < COUNT_OF(affixes); i++) {
        const Json *affix = json_get(model, affixes[i]);
        if (affix && !json_is_string(affix, ""))
            return fail(err, ERR_INPUT, "the model's %s is not supported", affixes[i]);
    }
    f64 dropout;
    if (json_to_f64(json_get(model, "dropout"), &dropout) && dropout != 0)
        return fail(err, ERR_INPUT, "the model's dropout is not supported; set it to null");
    return true;
}

bool vocabulary_read(Arena *keep, Arena scratch, Tokenizer *tokenizer, const Json *file, Error *err)
{
    const Json *model = json_get(file, "model");
    const Json *vocab = json_get(model, "vocab");
    const Json *added = json_get(file, "added_tokens");
    if (!check_model(model, err))
        return false;
    if (!vocab || vocab->kind != JSON_OBJECT)
        return fail(err, ERR_INPUT, "the model's vocab is not an object");
    if (added && added->kind != JSON_ARRAY)
        return fail(err, ERR_INPUT, "added_tokens is not a list");

    u32 added_count = added ? added->count : 0;
    Reader reader = {
        .keep = keep, .tokenizer = tokenizer, .next_added_id = vocab->count, .err = err};
    fill_alphabet(reader.byte_of);
    tokenizer->bpe.ignores_merges = component_flag(model, "ignore_merges");
    if (!table_create(&scratch, (u64)vocab->count + added_count, &reader.by_spelling, err) ||
        !read_tokens(&reader, vocab, added_count) || !read_missing_byte_rule(&reader, model) ||
        !bpe_read_merges(keep, scratch, &tokenizer->bpe, json_get(model, "merges"),
                         &reader.by_spelling, err))
        return false;
    for (u32 i = 0; i < added_count; i++)
        if (!read_added_token(&reader, scratch, &added->items[i]))
            return false;
    return true;
}

u32 tokenizer_id_limit(const Tokenizer *tokenizer)
{
    return tokenizer->id_limit;
}

Str tokenizer_token_bytes(const Tokenizer *tokenizer, u32 id)
{
    return id < tokenizer->id_limit && tokenizer->bytes[id].at ? tokenizer->bytes[id] : S("");
}

bool tokenizer_is_special(const Tokenizer *tokenizer, u32 id)
{
    return id < tokenizer->id_limit && tokenizer->is_special[id];
}

static u32 find_added(const AddedTokens *added, Str bytes)
{
    u64 length;
    const AddedToken *token = added_match(added, bytes, &length);
    return token && length == bytes.length ? token->id : NO_TOKEN;
}

bool tokenizer_find(const Tokenizer *tokenizer, Str bytes, u32 *id)
{
    u32 found = find_added(&tokenizer->added_raw, bytes);
    if (found == NO_TOKEN)
        found = find_added(&tokenizer->added_normalized, bytes);
    if (found == NO_TOKEN)
        found = table_get(&tokenizer->bpe.by_bytes, bytes);
    if (found != NO_TOKEN)
        *id = found;
    return found != NO_TOKEN;
}
