// What we take from utf8proc's tables.
#include <utf8proc.h>

#include "fmt/unicode.h"

bool unicode_is_space(u32 character)
{
    utf8proc_category_t category = utf8proc_category((i32)character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_printable(u32 character)
{
    // Separators and the "other" categories come last, but for the unassigned one.
    utf8proc_category_t category = utf8proc_category((i32)character);
    return character == ' ' ||
           (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

u32 unicode_to_lower(u32 character)
{
    return (u32)utf8proc_tolower((i32)character);
}

u32 unicode_to_upper(u32 character)
{
    return (u32)utf8proc_toupper((i32)character);
}
