// Times from C what no row beside a peer covers, to show any call that is out of line.

#ifndef BENCH_H
#define BENCH_H

#include <spile.h>

enum { CALLS = 1 << 19 };

// A pass does its work `count` times, and returns how many of those came out right.
typedef size_t pass(size_t count);

// Prints the median time for one of `count`. A `plain_check` that is not NULL is timed in turns
// with `ours`, as its peer.
void time_row(const char *work, const char *size, size_t count, pass *ours, pass *plain_check);

// Ends the run unless `holds`.
void require(bool holds, const char *what);

// CALLS dotted quads, drawn at random from so many clients. They last until the next call.
const spile_key *draw_keys(uint32_t clients);

void operation_rows(void);
void upkeep_rows(void);

#endif
