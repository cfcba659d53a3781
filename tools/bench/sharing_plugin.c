// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that finds the cache lines which the guest's kernel writes in more than one of
 * sharing.c's turns. Only the CPU whose turn it is counts. Each needs a thread of its own, or QEMU
 * gives wrong CPU numbers, so the counted clock will not do.
 *
 * After the last turn it writes a row for each such line to the file that `output=` names: the
 * line's address, its writes in the second busiest turn, and instructions that wrote it, each with
 * the one that most likely called its function.
 */
#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "sharing.h"

/* The part of version 7 of QEMU's interface that is used here. Debian ships no header for it. */
const int qemu_plugin_version = 7;
enum { NO_REGISTERS = 0, ON_WRITE = 2 };
struct block;
struct instruction;
size_t qemu_plugin_tb_n_insns(const struct block *block);
struct instruction *qemu_plugin_tb_get_insn(const struct block *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct instruction *instruction);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(struct block *, void *),
					   void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct instruction *, void (*)(unsigned int, void *),
					    int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct instruction *,
				      void (*)(unsigned int, uint32_t, uint64_t, void *),
				      int flags, int accesses, void *data);

enum { LINE_SIZE = 64, MAX_LINES = 1 << 19, MAX_WRITERS = 16 };
/* All of the kernel's lock functions are within this many bytes. */
enum { NEAR = 8192 };

/* A call writes its return address, so the last writer that is not near is the caller. */
struct writer {
	uint64_t instruction, caller;
};

static struct line {
	uint64_t address;
	uint32_t writes[PAIRS];
	struct writer writers[MAX_WRITERS];
} lines[2 * MAX_LINES];

static char *output;
static unsigned int line_count, turn;
static bool is_counting;
static struct writer last;

static struct line *line_at(uint64_t address)
{
	uint64_t place = address * 0x9e3779b97f4a7c15 >> 32;

	for (;; place++) {
		struct line *line = &lines[place % (2 * MAX_LINES)];

		if (!line->address && ++line_count > MAX_LINES)
			errx(1, "the guest wrote more than %d cache lines", MAX_LINES);
		if (!line->address || line->address == address) {
			line->address = address;
			return line;
		}
	}
}

static void on_write(unsigned int cpu, uint32_t, uint64_t address, void *instruction)
{
	if (!is_counting || cpu != turn)
		return;
	struct line *line = line_at(address & -LINE_SIZE);
	struct writer *known = line->writers, *end = known + MAX_WRITERS - 1;

	if ((uint64_t)instruction - last.instruction + NEAR > 2 * NEAR)
		last.caller = last.instruction;
	last.instruction = (uint64_t)instruction;
	line->writes[turn]++;
	while (known < end && known->instruction && memcmp(known, &last, sizeof(last)))
		known++;
	*known = last;
}

static uint32_t second_most(const uint32_t *writes)
{
	uint32_t most = 0, second = 0;

	for (int pair = 0; pair < PAIRS; pair++) {
		if (writes[pair] > second)
			second = writes[pair] < most ? writes[pair] : most;
		if (writes[pair] > most)
			most = writes[pair];
	}
	return second;
}

static void report(void)
{
	FILE *file = fopen(output, "w");

	if (!file)
		err(1, "%s", output);
	for (struct line *line = lines; line < lines + 2 * MAX_LINES; line++) {
		if (!second_most(line->writes))
			continue;
		fprintf(file, "%#lx %u", line->address, second_most(line->writes));
		for (int i = 0; i < MAX_WRITERS && line->writers[i].instruction; i++)
			fprintf(file, " %#lx %#lx", line->writers[i].instruction,
				line->writers[i].caller);
		fputc('\n', file);
	}
	if (fclose(file))
		err(1, "%s", output);
}

static void on_switch(unsigned int, void *)
{
	is_counting = !is_counting;
	if (is_counting || ++turn < PAIRS)
		return;
	report();
	memset(lines, 0, sizeof(lines));
	line_count = turn = 0;
}

static void on_translation(struct block *block, void *)
{
	for (size_t index = 0; index < qemu_plugin_tb_n_insns(block); index++) {
		struct instruction *instruction = qemu_plugin_tb_get_insn(block, index);
		uint64_t address = qemu_plugin_insn_vaddr(instruction);
		bool is_kernel = address >> 63;

		if (is_kernel)
			qemu_plugin_register_vcpu_mem_cb(instruction, on_write, NO_REGISTERS,
							 ON_WRITE, (void *)address);
		else if (address == SWITCH_ADDRESS)
			qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_switch,
							       NO_REGISTERS, NULL);
	}
}

int qemu_plugin_install(uint64_t id, const void *, int argc, char **argv)
{
	if (argc != 1 || sscanf(argv[0], "output=%m[^\n]", &output) != 1)
		errx(1, "the plugin takes output=FILE");
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, NULL);
	return 0;
}
