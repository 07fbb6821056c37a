/* What commands print: tables for people, and with --json the API's own values for scripts. */
#pragma once

#include "server/cli/cli.h"

#define SIZE_TEXT_SIZE 16

/* Words a value that is neither missing nor null. */
typedef void cell_format(struct buf *out, const json_t *value);

/* A table of them ends with one that has no heading. */
struct column {
    const char *heading; /* As in "Last used". A table has it in capitals. */
    const char *member;  /* As in "usage.cpus"; "" for the whole row. */
    cell_format *format; /* NULL for cell_plain(). */
};

cell_format cell_plain; /* Lists and objects as "a, b" and "a=1, b=2". */
cell_format cell_time;  /* Of RFC 3339, as local time. */
cell_format cell_id;    /* A native one, as the 32 digits of E2B's. */
cell_format cell_bytes;
cell_format cell_mib;

/* Each prints JSON instead if --json was given. */
void output_table(const struct cli *cli, const struct column *columns, const json_t *rows);
void output_record(const struct cli *cli, const struct column *columns, const json_t *record); /* A line a column. */
void output_cells(const struct cli *cli, const struct column *columns, const json_t *record);  /* No headings. */

void output_json(const json_t *value);
void output_json_line(const json_t *value);
/* On standard error. The message may hold anything. */
void output_complaint(enum log_level level, const char *message);

/* Follows a path such as "usage.cpus". */
json_t *json_at(const json_t *object, const char *path);
/* A copy with '?' for whatever a terminal might take as an order, or is not UTF-8. */
char *text_printable(const char *text);
/* As in "1.5 GiB". */
char *size_format(int64_t bytes, char text[static SIZE_TEXT_SIZE]);
