#include "fmt/tokenizer/parts.h"

struct AddedNode {
    AddedNode *child;
    AddedNode *sibling;
    char byte;
    bool ends_token;
    AddedToken token;
};

bool added_insert(Arena *keep, AddedTokens *added, Str content, AddedToken token, Error *err)
{
    AddedNode **link = &added->first_bytes[(u8)content.at[0]];
    for (u64 i = 0;; i++) {
        while (*link && (*link)->byte != content.at[i])
            link = &(*link)->sibling;
        if (!*link)
            *link = TRY_NEW(keep, AddedNode, 1, err);
        AddedNode *node = *link;
        if (!node)
            return false;
        node->byte = content.at[i];
        if (i + 1 == content.length) {
            node->ends_token = true;
            node->token = token;
            return true;
        }
        link = &node->child;
    }
}

const AddedToken *added_match(const AddedTokens *added, Str text, u64 *length)
{
    const AddedToken *longest = NULL;
    const AddedNode *node = text.length ? added->first_bytes[(u8)text.at[0]] : NULL;
    for (u64 i = 0; node && i < text.length;) {
        if (node->byte != text.at[i]) {
            node = node->sibling;
            continue;
        }
        i++;
        if (node->ends_token) {
            longest = &node->token;
            *length = i;
        }
        node = node->child;
    }
    return longest;
}
