/* SPDX-License-Identifier: GPL-2.0 */
/* Timing on the counted clock. */
#ifndef COUNTED_H
#define COUNTED_H

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

static inline double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

/* `repeat` does something `count` times, and returns the nanoseconds. This prints those of one. */
static inline void print_cost(double (*repeat)(uint64_t count), uint64_t count)
{
	double least = INFINITY;

	/* This opens the window, and fills the caches of routes and pages. */
	repeat(count / 4);
	/* The clock also counts whatever else the guest does, which can only add. */
	for (int round = 0; round < 3; round++) {
		double took = repeat(count);

		least = took < least ? took : least;
	}
	printf("%.1f\n", least / count);
}

#endif
