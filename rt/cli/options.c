#include "rt/cli/options.h"

#include "rt/serve/fields.h"

const Command commands[COMMAND_COUNT] = {
    [COMMAND_SERVE] = {"serve", NULL, "Answer OpenAI clients over a Unix socket or TCP",
                       "  nibble serve --model nvidia/Qwen3.6-35B-A3B-NVFP4\n"
                       "  nibble serve --model DIR --socket /tmp/nibble.sock --vram 24G\n"},
    [COMMAND_RUN] = {"run", "[PROMPT]",
                     "Answer one prompt, from the command line or standard input",
                     "  nibble run --model DIR \"What is 17 + 25?\"\n"
                     "  git diff | nibble run --model DIR --system \"Review this.\" --no-think\n"},
    [COMMAND_BENCH] = {"bench", "[decode|prefill]", "Measure decode and prefill speed",
                       "  nibble bench --model DIR\n"
                       "  nibble bench decode --model DIR --seeded --vram 32G --json\n"},
    [COMMAND_CHECKPOINT] = {"checkpoint", NULL, "Write a copy of a model that loads fastest",
                            "  nibble checkpoint --model DIR --out PACKED\n"},
};

enum {
    SERVE = 1 << COMMAND_SERVE,
    RUN = 1 << COMMAND_RUN,
    BENCH = 1 << COMMAND_BENCH,
    CHECKPOINT = 1 << COMMAND_CHECKPOINT,
    ALL = SERVE | RUN | BENCH, // That run a model.
    MOST_TOKENS = 1 << 24,
};

const Option options[OPTION_COUNT] = {
    [OPTION_MODEL] = {"--model", ALL | CHECKPOINT, VALUE_TEXT, "DIR",
                      "A checkpoint's folder, or an org/name in the Hugging Face cache",
                      .alias = "--model-path"},

    [OPTION_SOCKET] = {"--socket", SERVE, VALUE_TEXT, "PATH",
                       "Listen on a Unix socket; on TCP too only with --host or --port"},
    [OPTION_HOST] = {"--host", SERVE, VALUE_TEXT, "HOST", "The address for TCP", "127.0.0.1"},
    [OPTION_PORT] = {"--port", SERVE, VALUE_INTEGER, "PORT", "The port for TCP; 0 picks a free one",
                     "1919", 0, UINT16_MAX},
    [OPTION_SERVED_MODEL_NAME] = {"--served-model-name", SERVE, VALUE_TEXT, "NAME",
                                  "The id in /v1/models (default: the last part of --model)"},
    [OPTION_MAX_OUTPUT_TOKENS] = {"--max-output-tokens", SERVE, VALUE_INTEGER, "N",
                                  "The limit for requests that name none", "32768", 1, MOST_TOKENS},

    [OPTION_SYSTEM] = {"--system", RUN, VALUE_TEXT, "TEXT", "A system message"},
    [OPTION_RAW] = {"--raw", RUN, VALUE_NONE, "", "Continue the prompt, without the chat template"},
    [OPTION_NO_THINK] = {"--no-think", RUN, VALUE_NONE, "", "Answer without thinking first"},
    [OPTION_MAX_TOKENS] = {"--max-tokens", RUN, VALUE_INTEGER, "N", "The longest answer", "32768",
                           1, MOST_TOKENS},
    [OPTION_TEMPERATURE] = {"--temperature", RUN, VALUE_REAL, "T",
                            "0 is greedy (sampling defaults are the checkpoint's)", NULL, 0,
                            MAX_TEMPERATURE},
    [OPTION_TOP_K] = {"--top-k", RUN, VALUE_INTEGER, "K", "Keep the K likeliest tokens; 0 is off",
                      NULL, 0, UINT32_MAX},
    [OPTION_TOP_P] = {"--top-p", RUN, VALUE_REAL, "P",
                      "Keep the likeliest tokens that add up to P; 1 is off", NULL, 0, 1},
    [OPTION_MIN_P] = {"--min-p", RUN, VALUE_REAL, "P",
                      "Drop tokens under P times the likeliest; 0 is off", NULL, 0, 1},
    [OPTION_PRESENCE_PENALTY] = {"--presence-penalty", RUN, VALUE_REAL, "X",
                                 "Lower the logit of a token already in the answer", NULL,
                                 -MAX_PENALTY, MAX_PENALTY},
    [OPTION_FREQUENCY_PENALTY] = {"--frequency-penalty", RUN, VALUE_REAL, "X",
                                  "The same, for each time it appears", NULL, -MAX_PENALTY,
                                  MAX_PENALTY},
    [OPTION_REPETITION_PENALTY] = {"--repetition-penalty", RUN, VALUE_REAL, "X",
                                   "Scale down tokens of the prompt and the answer; 1 is off", NULL,
                                   MIN_REPETITION_PENALTY, MAX_REPETITION_PENALTY},
    [OPTION_SEED] = {"--seed", RUN, VALUE_INTEGER, "N", "Make sampling repeatable", NULL, 0,
                     0x1p63},

    [OPTION_SEEDED] = {"--seeded", BENCH, VALUE_NONE, "",
                       "Make up random weights for the folder's config.json"},
    [OPTION_DEPTH] = {"--depth", BENCH, VALUE_INTEGER, "N", "Prompt tokens before decoding", "2048",
                      1, MOST_TOKENS},
    [OPTION_TOKENS] = {"--tokens", BENCH, VALUE_INTEGER, "N", "Decode steps to time in each run",
                       "256", 1, MOST_TOKENS},
    [OPTION_PROMPT_TOKENS] = {"--prompt-tokens", BENCH, VALUE_INTEGER, "N",
                              "Tokens to prefill in each run", "8192", 1, MOST_TOKENS},
    [OPTION_REPEAT] = {"--repeat", BENCH, VALUE_INTEGER, "N", "Timed runs, after one warm-up", "3",
                       1, 1000},
    [OPTION_ROUTING_TRACE] = {"--routing-trace", BENCH, VALUE_TEXT, "FILE",
                              "Replay choices of experts: raw u16 [token][layer][rank]"},
    [OPTION_JSON] = {"--json", BENCH, VALUE_NONE, "", "Print one JSON object"},

    [OPTION_OUT] = {"--out", CHECKPOINT, VALUE_TEXT, "DIR", "A new or empty folder to write"},
    [OPTION_SHARD_GIB] = {"--shard-gib", CHECKPOINT, VALUE_REAL, "GIB", "The size of a shard", "8",
                          1e-4, 1024},
    [OPTION_DTYPE] = {"--dtype", CHECKPOINT, VALUE_TEXT, "TYPE", "For FreeToken's sake; no effect"},
    [OPTION_MOE_STRATEGY] = {"--moe-strategy", CHECKPOINT, VALUE_TEXT, "NAME",
                             "For FreeToken's sake; no effect", .alias = "--moe-backend"},
    [OPTION_QUANT_BACKEND] = {"--quant-backend", CHECKPOINT, VALUE_TEXT, "CHOICES",
                              "For FreeToken's sake; no effect"},

    [OPTION_DEVICE] = {"--device", ALL, VALUE_CHOICE, "auto|cuda|cpu",
                       "auto takes the CPU when no GPU is usable", "auto"},
    [OPTION_GPU] = {"--gpu", ALL | CHECKPOINT, VALUE_INTEGER, "INDEX", "Which of the visible GPUs",
                    "0", 0, 1023},
    [OPTION_VRAM] = {"--vram", ALL, VALUE_SIZE, "SIZE", "Use no more GPU memory, such as 32G"},
    [OPTION_CACHE_SIZE] = {"--moe-cache-size", ALL, VALUE_INTEGER, "SLOTS",
                           "Experts cached on the GPU (default: as many as fit)", NULL, 0,
                           UINT32_MAX},
    [OPTION_CONTEXT] = {"--max-seq-len-override", ALL, VALUE_INTEGER, "N",
                        "The context: tokens of prompt and answer together", NULL, 2, MOST_TOKENS},
    [OPTION_PREFILL_LENGTH] = {"--max-prefill-length", ALL, VALUE_INTEGER, "N",
                               "Tokens in one prefill pass; fewer need less memory", NULL, 1,
                               32768},
    [OPTION_THREADS] = {"--threads", ALL, VALUE_INTEGER, "N",
                        "CPU workers (default: one for each physical core)", NULL, 1, 1024},
    [OPTION_PTX_TARGET] = {"--ptx-target", ALL, VALUE_CHOICE, "sm_80|sm_89|sm_90|sm_120",
                           "Run the kernels of an older GPU"},

    [OPTION_HELP] = {"--help", ALL | CHECKPOINT, VALUE_NONE, "", "Show this help", .alias = "-h"},
};
