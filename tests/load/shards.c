#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rt/base/random.h"
#include "tests/load/fixture.h"

LOAD_SUITE(shards);

static void put_value(f32 value, const char *name)
{
    put("F32", "1", &value, "%s", name);
}

static Loader *declare_value(const f32 **value, const char *name)
{
    Loader *loader = open_loader();
    loader_vector(loader, value, 1, 0, "%s", name);
    return loader;
}

static f32 load_value(const char *name)
{
    const f32 *value;
    load(declare_value(&value, name));
    return *value;
}

static void expect_value_fails(const char *name, const char *cause)
{
    const f32 *value;
    expect_check_fails(declare_value(&value, name), cause);
}

Test(shards, finds_the_text_model_under_every_prefix)
{
    static const char *const prefixes[] = {"model.language_model.", "language_model.model.",
                                           "model.", ""};
    for (u32 i = 0; i < COUNT_OF(prefixes); i++) {
        put_value(-1, "mtp.layers.0.norm.weight");
        put_value(-2, "model.visual.layers.0.norm.weight");
        put("F32", "1", &(f32){i}, "%slayers.0.norm.weight", prefixes[i]);
        put_value(7, i == 1 ? "language_model.lm_head.weight" : "lm_head.weight");
        write_shard("model.safetensors");
        cr_expect_eq(load_value("layers.0.norm.weight"), i);
        cr_expect_eq(load_value("lm_head.weight"), 7);
    }
}

Test(shards, follows_the_index_past_stale_copies_and_stray_files)
{
    put_value(1, "a");
    put_value(-1, "b");
    write_shard("tensors/old.safetensors");
    put_value(2, "b");
    write_shard("new.safetensors");
    folder_write("model.safetensors", S("stray"));
    folder_write("model.safetensors.index.json",
                 S("{\"weight_map\": {\"b\": \"new.safetensors\", \"c\": \"new.safetensors\","
                   "\"a\": \"tensors/old.safetensors\", \"mtp.x\": \"absent.safetensors\"}}"));

    Loader *loader = open_loader();
    const f32 *a, *b;
    loader_vector(loader, &b, 1, 0, "b");
    loader_vector(loader, &a, 1, 0, "a");
    load(loader);
    cr_expect(*a == 1 && *b == 2);
    expect_value_fails("c", "new.safetensors: tensor c is not there");
    expect_value_fails("mtp.x", "absent.safetensors is missing");
    expect_value_fails("mtp.x", "needed for tensor mtp.x");
}

Test(shards, names_the_file_of_a_broken_download)
{
    put_value(1, "a");
    write_shard("1.safetensors");
    write_index();
    const char *path = folder_path("1.safetensors");
    struct stat status;
    cr_assert(stat(path, &status) == 0 && truncate(path, status.st_size - 1) == 0);
    expect_value_fails("a", "1.safetensors: the file is truncated");

    Str stub = S("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n");
    folder_write("1.safetensors", stub);
    expect_value_fails("a", "1.safetensors is a Git LFS stub");
    cr_assert(unlink(path) == 0 && symlink("../../blobs/ab", path) == 0);
    expect_value_fails("a", "1.safetensors is a link to a file that is gone");
    folder_write("model.safetensors.index.json", stub);
    expect_open_fails("index.json is a Git LFS stub");
}

Test(shards, refuses_a_bad_index)
{
    static const char *const cases[][2] = {
        {"{\"weight_map\": {\"a\": \"x", "index.json: invalid JSON"},
        {"{}", "no weight_map"},
        {"{\"weight_map\": {\"a\": 1}}", "no file for tensor a"},
        {"{\"weight_map\": {\"a\": \"/x\"}}", "outside the model's folder"},
        {"{\"weight_map\": {\"a\": \"t/../../x\"}}", "outside the model's folder"},
        {"{\"weight_map\": {\"a\": \"x\", \"model.a\": \"y\"}}", "occurs twice"},
    };
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        folder_write("model.safetensors.index.json", str_from_c(cases[i][0]));
        expect_open_fails(cases[i][1]);
    }
}

Test(shards, without_an_index_needs_each_name_once)
{
    expect_open_fails("holds neither .safetensors files");
    put_value(1, "a");
    write_shard("1.safetensors");
    folder_write("._1.safetensors", S("left by macOS"));
    cr_expect_eq(load_value("a"), 1);
    put_value(2, "a");
    write_shard("2.safetensors");
    expect_open_fails("tensor a occurs twice");
    put_value(3, "a");
    write_shard("model.safetensors");
    cr_expect_eq(load_value("a"), 3);
}

Test(shards, streams_a_matrix_larger_than_the_staging_area)
{
    enum {
        ROWS = 8500,
        COLS = 8192
    };
    u64 *codes = NEW(&test_arena, u64, ROWS * COLS / 4);
    Random random = {2};
    for (u64 i = 0; i < ROWS * COLS / 4; i++)
        codes[i] = random_next(&random);
    put("BF16", "8500,8192", codes, "lm_head.weight");
    write_shard("model.safetensors");

    Loader *loader = open_loader();
    Weight weight;
    loader_matrix(loader, &weight, ROWS, COLS, PLACE_BACKEND, "lm_head");
    cr_expect_lt(check(loader).host_bytes, 2 * ROWS * COLS);
    load(loader);
    cr_expect(memcmp(weight.codes, codes, 2 * ROWS * COLS) == 0);
}

Test(shards, pins_each_expert_tensor_within_one_piece)
{
    enum {
        COUNT = 60,
        HIDDEN = 3000,
        WIDTH = 1000,
        BYTES = 2 * HIDDEN * WIDTH
    };
    put("BF16", "60,3000,1000", NULL, "experts.down_proj");
    put("BF16", "60,2000,3000", NULL, "experts.gate_up_proj");
    write_shard("model.safetensors");

    Loader *loader = open_loader();
    Expert experts[COUNT];
    loader_experts(loader, experts, COUNT, HIDDEN, WIDTH, "experts");
    cr_expect_lt(check(loader).bank_bytes, 3 * COUNT * BYTES + MIB);
    load(loader);
    for (u32 e = 0; e < COUNT; e++) {
        int gate_pin = pin_holding(experts[e].gate.codes, BYTES);
        int up_pin = pin_holding(experts[e].up.codes, BYTES);
        cr_expect(gate_pin >= 0 && up_pin >= 0 && pin_holding(experts[e].down.codes, BYTES) >= 0);
        cr_expect_eq(experts[e].gate.codes + BYTES == experts[e].up.codes, gate_pin == up_pin);
    }
    cr_expect_neq(pin_holding(experts[0].up.codes, 1), pin_holding(experts[COUNT - 1].up.codes, 1));
}

static void expect_found(const char *model, const char *folder)
{
    const char *found;
    Error err = {0};
    cr_assert(loader_find_folder(&test_arena, model, &found, &err), "%s", err.message);
    cr_expect_str_eq(found, folder_path(folder));
}

static void expect_not_found(const char *model, const char *cause)
{
    const char *found;
    Error err = {0};
    cr_assert_not(loader_find_folder(&test_arena, model, &found, &err));
    expect_message(err, cause);
}

Test(shards, looks_in_the_hugging_face_cache)
{
    unsetenv("HF_HUB_CACHE");
    setenv("HUGGINGFACE_HUB_CACHE", "", true);
    setenv("HOME", folder_path(""), true);
    setenv("HF_HOME", "~/hf", true);
    expect_not_found("org/Model-3.5", "`hf download org/Model-3.5`");
    expect_not_found("./org/model", "there is no folder");
    expect_not_found("org/model; reboot", "there is no folder");

    folder_write("hf/hub/models--org--Model-3.5/snapshots/aa/config.json", S("{}"));
    expect_found("org/Model-3.5", "hf/hub/models--org--Model-3.5/snapshots/aa");
    folder_write("hf/hub/models--org--Model-3.5/snapshots/bb/config.json", S("{}"));
    expect_not_found("org/Model-3.5", "2 revisions");
    folder_write("hf/hub/models--org--Model-3.5/refs/main", S("bb\r\n"));
    expect_found("org/Model-3.5", "hf/hub/models--org--Model-3.5/snapshots/bb");

    expect_found(folder_path("hf"), "hf");
    expect_not_found(folder_path("hf/hub/models--org--Model-3.5/refs/main"), "is not a folder");
}
