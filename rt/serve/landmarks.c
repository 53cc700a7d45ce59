#include "rt/serve/landmarks.h"

// The index after the tokens from `first` that spell `text` exactly, or 0.
static u32 skip_text(const Tokenizer *tokenizer, Tokens prompt, u32 first, Str text)
{
    for (u32 i = first; i < prompt.count; i++) {
        Str bytes = tokenizer_token_bytes(tokenizer, prompt.ids[i]);
        if (bytes.length == 0 || !str_starts_with(text, bytes))
            return 0;
        text = str_slice(text, bytes.length, text.length);
        if (text.length == 0)
            return i + 1;
    }
    return 0;
}

Landmarks landmarks_find(const Tokenizer *tokenizer, Tokens prompt)
{
    Landmarks found = {0};
    bool is_in_system = false;
    bool follows_query = false;
    for (u32 i = 0; i < prompt.count; i++) {
        if (!str_equal(tokenizer_token_bytes(tokenizer, prompt.ids[i]), S("<|im_start|>")))
            continue;
        u32 role = i + 1;
        if (is_in_system && found.system_end == 0)
            found.system_end = role;
        is_in_system = found.turn == 0 && skip_text(tokenizer, prompt, role, S("system")) > 0;
        if (skip_text(tokenizer, prompt, role, S("user")) &&
            !skip_text(tokenizer, prompt, role, S("user\n<tool_response>")))
            follows_query = true;

        u32 turn = skip_text(tokenizer, prompt, role, S("assistant\n"));
        if (turn == 0)
            continue;
        found.turn = turn;
        if (follows_query)
            found.query_turn = turn;
        follows_query = false;
    }
    return found;
}
