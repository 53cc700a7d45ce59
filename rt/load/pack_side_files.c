// The files that a packed folder takes over unchanged: configs, tokenizer, templates and the like.
#include "io/file.h"
#include "rt/load/ftw.h"
#include "rt/load/packed.h"

#define MAX_DEPTH 8

typedef struct {
    Arena *keep;
    const char *source;
    const char **shard_paths;
    u32 shard_count;
    PackPlan *plan;
} Search;

static bool is_repacked(const Search *search, const char *path, Str name)
{
    for (u32 i = 0; i < search->shard_count; i++) {
        if (search->shard_paths[i] && strcmp(search->shard_paths[i], path) == 0)
            return true;
    }
    return str_equal(name, S(INDEX_NAME)) || str_equal(name, S(FTW_INDEX_NAME));
}

// Another copy of the model. A draft head is often in a file that the index does not list.
static bool is_stray_weights(Str name)
{
    if (str_ends_with(name, S(".safetensors")))
        return str_find(name, S("mtp"), 0) < 0;
    return str_ends_with(name, S(".gguf")) || str_ends_with(name, S(".ftw")) ||
           str_starts_with(name, S("pytorch_model"));
}

static bool add_file(const Search *search, const char *path, Str name, Error *err)
{
    PackPlan *plan = search->plan;
    if (is_repacked(search, path, name))
        return true;
    if (is_stray_weights(name)) {
        log_line("nibble: leaving out %s, which is not among the model's shards", path);
        return true;
    }
    if (plan->file_count == MAX_COPIED_FILES)
        return fail(err, ERR_CHECKPOINT, "%s holds over %d files; move out what is not the model's",
                    search->source, MAX_COPIED_FILES);
    PackFile *file = &plan->files[plan->file_count++];
    file->name = str_format(search->keep, "%s", name.at).at;
    return file_size(path, &file->bytes, err);
}

// `below` is empty, or ends in a slash.
static bool add_folder(const Search *search, Arena scratch, const char *below, u32 depth,
                       Error *err)
{
    const char *folder = str_format(&scratch, "%s/%s", search->source, below).at;
    if (depth > MAX_DEPTH)
        return fail(err, ERR_CHECKPOINT, "%s lies over %d folders deep; move it out of the model's",
                    folder, MAX_DEPTH);
    FolderListing listing;
    if (!file_list_folder(&scratch, folder, &listing, err))
        return false;
    for (u32 i = 0; i < listing.count; i++) {
        Arena names = scratch;
        Str name = str_format(&names, "%s%s", below, listing.names[i].at);
        const char *path = str_format(&names, "%s/%s", search->source, name.at).at;
        const char *inner = str_format(&names, "%s/", name.at).at;
        if (str_equal(name, S("lost+found")))
            continue;
        if (!(file_is_folder(path) ? add_folder(search, names, inner, depth + 1, err)
                                   : add_file(search, path, name, err)))
            return false;
    }
    return true;
}

bool pack_add_side_files(Arena *keep, Arena scratch, const Catalog *catalog, const char *source,
                         PackPlan *plan, Error *err)
{
    Search search = {keep, source, .plan = plan};
    search.shard_paths = catalog_paths(catalog, &scratch, &search.shard_count);
    return add_folder(&search, scratch, "", 0, err);
}
