// Finds a model's folder: as given, or in the Hugging Face cache.
#include "io/file.h"
#include "rt/base/os.h"
#include "rt/load/loader.h"

#define MAX_REPOSITORY_NAME 256

static const char *cache_root(Arena *arena)
{
    static const struct {
        const char *variable;
        const char *below;
    } roots[] = {
        {"HF_HUB_CACHE", ""},
        {"HUGGINGFACE_HUB_CACHE", ""},
        {"HF_HOME", "/hub"},
        {"XDG_CACHE_HOME", "/huggingface/hub"},
    };
    const char *home = os_environment("HOME") ? os_environment("HOME") : "";
    for (u32 i = 0; i < COUNT_OF(roots); i++) {
        const char *value = os_environment(roots[i].variable);
        if (!value || !value[0])
            continue;
        // The hub's client expands a tilde that the shell left alone.
        if (str_starts_with(str_from_c(value), S("~/")))
            return str_format(arena, "%s%s%s", home, value + 1, roots[i].below).at;
        return str_format(arena, "%s%s", value, roots[i].below).at;
    }
    return str_format(arena, "%s/.cache/huggingface/hub", home).at;
}

static bool is_alphanumeric(char c)
{
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

// Strict, because the name ends up in a command that the user may paste.
static bool is_name_part(Str part)
{
    for (u64 i = 0; i < part.length; i++) {
        char c = part.at[i];
        if (!is_alphanumeric(c) && c != '_' && (i == 0 || (c != '-' && c != '.')))
            return false;
    }
    return part.length > 0;
}

// The snapshot that `main` names, or the only one: a download pinned to a commit leaves no ref.
static bool find_snapshot(Arena *arena, const char *repository, const char **folder, Error *err)
{
    *folder = NULL;
    const char *snapshots = str_format(arena, "%s/snapshots", repository).at;
    const char *ref = str_format(arena, "%s/refs/main", repository).at;
    FolderListing listing = {0};
    Str commit = {0};
    u64 ref_bytes;
    if ((file_is_folder(snapshots) && !file_list_folder(arena, snapshots, &listing, err)) ||
        (file_exists(ref) && !file_read_start(arena, ref, KIB, &commit, &ref_bytes, err)))
        return false;

    while (commit.length > 0 && !is_alphanumeric(commit.at[commit.length - 1]))
        commit.length--;
    for (u32 i = 0; i < listing.count; i++) {
        if (listing.count == 1 || str_equal(listing.names[i], commit))
            *folder = str_format(arena, "%s/%s", snapshots, listing.names[i].at).at;
    }
    if (!*folder && listing.count > 1)
        return fail(err, ERR_CHECKPOINT,
                    "%s holds %u revisions and none is `main`; give one of them as the model",
                    snapshots, listing.count);
    return true;
}

bool loader_find_folder(Arena *arena, const char *model, const char **folder, Error *err)
{
    *folder = model;
    if (file_is_folder(model))
        return true;
    if (file_exists(model))
        return fail(err, ERR_CHECKPOINT,
                    "%s is not a folder; give the folder that holds the model's config.json",
                    model);

    Str name = str_from_c(model);
    u64 slash = (u64)str_find(name, S("/"), 0);
    if (slash >= name.length || name.length > MAX_REPOSITORY_NAME ||
        !is_name_part(str_slice(name, 0, slash)) ||
        !is_name_part(str_slice(name, slash + 1, name.length)))
        return fail(err, ERR_CHECKPOINT,
                    "there is no folder \"%s\"; give a model's folder, or an org/name in the "
                    "Hugging Face cache",
                    model);

    const char *root = cache_root(arena);
    Str repository =
        str_format(arena, "%s/models--%.*s--%s", root, (int)slash, model, model + slash + 1);
    if (!find_snapshot(arena, repository.at, folder, err))
        return false;
    if (!*folder)
        return fail(err, ERR_CHECKPOINT,
                    "%s is neither a folder nor in the Hugging Face cache (%s); fetch it with "
                    "`hf download %s`",
                    model, root, model);
    return true;
}
