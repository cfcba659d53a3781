/* SPDX-License-Identifier: GPL-2.0 */
/* Assertions and test data for every program here. */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(format, ...)                                                                 \
	do {                                                                              \
		fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__);  \
		exit(1);                                                                  \
	} while (0)

#define CHECK(condition)                                            \
	do {                                                        \
		if (!(condition))                                   \
			FAIL("%s (errno %d)", #condition, errno);   \
	} while (0)

#define CHECK_EQUAL(actual, expected)                                     \
	do {                                                              \
		long long got_ = (actual), want_ = (expected);            \
		if (got_ != want_)                                        \
			FAIL("%s is %lld, not %lld", #actual, got_, want_); \
	} while (0)

#define TRY(call) CHECK_EQUAL(call, 0)

/* No byte is zero, so untouched memory never passes for data. */
static inline void fill(void *memory, size_t length, uint32_t seed)
{
	uint8_t *bytes = memory;

	for (size_t i = 0; i < length; i++) {
		seed = seed * 1664525 + 1013904223;
		bytes[i] = seed >> 24 | 1;
	}
}

static inline int is_zero(const uint8_t *bytes, size_t length)
{
	return !length || (!bytes[0] && !memcmp(bytes, bytes + 1, length - 1));
}

#endif
