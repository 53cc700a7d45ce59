// The strftime directives that templates use for today's date.
#include "fmt/jinja/builtins.h"

#define SECONDS_PER_DAY 86400

typedef struct {
    u32 year;
    u32 month; // From 0.
    u32 day;   // From 0.
    u32 weekday;
    u32 second; // Of the day.
} Date;

static u32 days_in_month(const Date *date)
{
    static const u8 days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool is_leap = date->year % 4 == 0 && (date->year % 100 != 0 || date->year % 400 == 0);
    return days[date->month] + (date->month == 1 && is_leap);
}

static Date date_at(u64 unix_seconds)
{
    Date date = {.year = 1970,
                 .day = (u32)(unix_seconds / SECONDS_PER_DAY),
                 .second = unix_seconds % SECONDS_PER_DAY};
    date.weekday = date.day % 7;
    while (date.day >= days_in_month(&date)) {
        date.day -= days_in_month(&date);
        date.month = (date.month + 1) % 12;
        date.year += date.month == 0;
    }
    return date;
}

static bool append_field(Text *out, const Date *date, char directive, bool is_padded)
{
    static const char *const months[] = {"January",   "February", "March",    "April",
                                         "May",       "June",     "July",     "August",
                                         "September", "October",  "November", "December"};
    // From the first day of 1970.
    static const char *const weekdays[] = {"Thursday", "Friday",  "Saturday", "Sunday",
                                           "Monday",   "Tuesday", "Wednesday"};
    static const char numeric[] = "YymdHMS";
    const u32 numbers[] = {date->year,       date->year % 100,    date->month + 1,
                           date->day + 1,    date->second / 3600, date->second / 60 % 60,
                           date->second % 60};
    const char *number = memchr(numeric, directive, COUNT_OF(numbers));
    if (number)
        text_format(out, is_padded ? "%02u" : "%u", numbers[number - numeric]);
    else if (directive == 'B' || directive == 'b')
        text_format(out, directive == 'B' ? "%s" : "%.3s", months[date->month]);
    else if (directive == 'A' || directive == 'a')
        text_format(out, directive == 'A' ? "%s" : "%.3s", weekdays[date->weekday]);
    else if (directive == '%')
        text_append_char(out, '%');
    else
        return false;
    return true;
}

Value format_time(Run *run, Str format)
{
    Date date = date_at(run->unix_seconds);
    Text out = {.arena = &run->arena};
    for (u64 i = 0; i < format.length; i++) {
        if (format.at[i] != '%' || i + 1 == format.length) {
            text_append_char(&out, format.at[i]);
            continue;
        }
        bool is_padded = format.at[i + 1] != '-' || i + 2 == format.length;
        i += is_padded ? 1 : 2;
        if (!append_field(&out, &date, format.at[i], is_padded))
            return run_fail(run, "the date format %.*s is not supported", STR_ARG(format));
    }
    return run_finish_text(run, &out);
}
