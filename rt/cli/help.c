#include "rt/cli/options.h"

#define HELP_COLUMN 30

void help_write_overview(Text *out)
{
    text_append(out, S("nibble serves NVFP4 mixture-of-experts models from one GPU.\n\n"
                       "Usage: nibble COMMAND --model DIR [flags]\n\nCommands:\n"));
    for (u32 i = 0; i < COMMAND_COUNT; i++)
        text_format(out, "  %-12s%s\n", commands[i].name, commands[i].summary);
    text_append(out, S("\nExamples:\n"));
    for (u32 i = 0; i < COMMAND_COUNT; i++)
        text_append(out, str_from_c(commands[i].examples));
    text_append(out, S("\n`nibble help COMMAND` lists a command's flags; `nibble --version` prints "
                       "the version.\n"));
}

static void write_option(Text *out, const Option *option)
{
    u64 line_start = out->length;
    text_format(out, "  %s", option->name);
    if (option->alias)
        text_format(out, ", %s", option->alias);
    if (option->kind != VALUE_NONE)
        text_format(out, " %s", option->placeholder);
    if (out->length - line_start + 2 > HELP_COLUMN) {
        text_append_char(out, '\n');
        line_start = out->length;
    }
    text_format(out, "%*s%s", (int)(HELP_COLUMN - (out->length - line_start)), "", option->help);
    if (option->fallback)
        text_format(out, " (default: %s)", option->fallback);
    text_append_char(out, '\n');
}

void help_write_command(Text *out, CommandId id)
{
    const Command *command = &commands[id];
    text_format(out, "%s.\n\nUsage: nibble %s --model DIR [flags]%s%s\n\nFlags:\n",
                command->summary, command->name, command->operand ? " " : "",
                command->operand ? command->operand : "");
    for (u32 i = 0; i < OPTION_COUNT; i++) {
        if (options[i].commands & 1u << id)
            write_option(out, &options[i]);
    }
    text_format(out, "\nExamples:\n%s", command->examples);
}
