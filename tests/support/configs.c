#include "tests/support/configs.h"

#include <criterion/criterion.h>

Str config_text(Arena *arena, const char *quoted)
{
    u64 length = strlen(quoted);
    char *text = NEW(arena, char, length + 1);
    for (u64 i = 0; i < length; i++)
        text[i] = quoted[i] == '\'' ? '"' : quoted[i];
    return (Str){text, length};
}

const ModelConfig *config_from(Arena *arena, const char *quoted)
{
    ModelConfig *config = NEW(arena, ModelConfig, 1);
    Str text = config_text(arena, quoted);
    Error err = {0};
    cr_assert(config_parse(*arena, text, config, &err), "%s: %s", quoted, err.message);
    return config;
}
