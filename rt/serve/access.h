// rt/serve/access.h: who may use the server: clients that have the key, and chosen web pages.
#pragma once
#include "fmt/http.h"
#include "rt/serve/fields.h"

typedef struct {
    Str key; // Empty when there is none.
    Str *origins;
    u32 origin_count;
    Str host; // The name that the server was told to listen at.
} Access;

// Both borrow the text. `source` is the flag or variable that gave the key.
MUST_USE bool access_set_key(Access *access, Str key, const char *source, Error *err);
MUST_USE bool access_set_origins(Arena *keep, Access *access, Str list, Error *err);

// The rest need the request's whole head.

// Without a key, refuses what a web page may have sent, unless its origin is allowed.
MUST_USE bool access_check_page(const Access *access, const HttpReader *request, bool is_loopback,
                                Refusal *refusal);
MUST_USE bool access_check_key(const Access *access, const HttpReader *request, Refusal *refusal);
// A browser asks before it sends a page's request, and leaves out the key.
bool access_allows_preflight(const Access *access, const HttpReader *request);
// CORS headers, each with its line break.
void access_write_headers(Text *out, const Access *access, const HttpReader *request);
