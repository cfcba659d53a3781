// SPDX-License-Identifier: GPL-2.0
/*
 * Runs generated verbs programs on the C driver, on this one, and across the two, and compares.
 *
 * Usage: differential OURS OURS THEIRS THEIRS FIRST_SEED LAST_SEED [RULE_TO_DISABLE]
 *
 * Each of the four hosts is three words: a device, and the indices of its IPv4 and IPv6 GIDs. They
 * share a network that neither loses nor reorders packets, with an active MTU of 4096.
 */
#include "trace.h"

enum { HOSTS = 4, HOST_WORDS = 3, MAX_FAILURES = 20 };

static struct host hosts[HOSTS];
static const struct pairing reference_pairing = { "c-c", { &hosts[2], &hosts[3] } };
static const struct pairing pairings[] = {
	{ "us-us", { &hosts[0], &hosts[1] } },
	{ "us-c", { &hosts[0], &hosts[3] } },
	{ "c-us", { &hosts[2], &hosts[1] } },
};

static struct trace reference, expected, trace;
static uint8_t reference_memory[ENDS][MEMORY_SIZE];
static bool has_timed_out;

static bool run_reference(const struct program *program)
{
	predict(program, &expected);
	run(program, &reference_pairing, &expected, false, &reference);
	forgive_repeated_events(program, &reference_pairing, &reference);
	has_timed_out |= reference.timed_out;
	if (reference.steps_done < program->step_count) {
		printf("Seed %u, c-c: step %d did not go as the generator planned\n", program->seed,
		       reference.steps_done);
		for (int id = 0; id < program->request_count; id++) {
			if (program->requests[id].due == reference.steps_done &&
			    reference.completions[id][STEP] == NEVER)
				printf("#%d did not complete\n", id);
		}
		return false;
	}
	EACH_END(end)
		memcpy(reference_memory[end], reference_pairing.hosts[end]->memory,
		       program->ends[end].memory_used);
	return true;
}

static bool agrees(const struct program *program, const struct pairing *pairing)
{
	memcpy(expected.completions, reference.completions,
	       program->request_count * sizeof(*reference.completions));
	memcpy(expected.ends, reference.ends, program->step_count * sizeof(*reference.ends));
	apply_rules(program, pairing, &expected);
	run(program, pairing, &expected, true, &trace);
	forgive_repeated_events(program, pairing, &trace);
	forgive_partial_reads(program, pairing, reference_memory);
	has_timed_out |= trace.timed_out;
	if (pairing == pairings)
		note_coverage(program, &trace);
	return !compare(program, pairing, &expected, reference_memory, &trace);
}

static bool passes(const struct program *program)
{
	bool all_agree = true;

	if (!run_reference(program))
		return false;
	for (int i = 0; i < COUNT(pairings) && !has_timed_out; i++)
		all_agree &= agrees(program, &pairings[i]);
	return all_agree;
}

int main(int argc, char **argv)
{
	static struct program program;
	char **options = argv + 1 + HOSTS * HOST_WORDS;
	int option_count = argc - 1 - HOSTS * HOST_WORDS, passed = 0, failed = 0;
	uint64_t seed, last;

	CHECK(option_count == 2 || (option_count == 3 && disable_rule(options[2])));
	seed = strtoul(options[0], NULL, 10);
	last = strtoul(options[1], NULL, 10);
	setlinebuf(stdout);
	atexit(say_where_it_stopped);
	for (int i = 0; i < HOSTS; i++)
		open_host(&hosts[i], argv + 1 + i * HOST_WORDS, i < ENDS);

	for (; seed <= last && failed < MAX_FAILURES && !has_timed_out; seed++) {
		generate(&program, seed);
		if (passes(&program)) {
			passed++;
			continue;
		}
		if (!failed++ || has_timed_out)
			describe(&program);
		printf("To replay: make soak-differential SEEDS=%u-%u\n\n", program.seed,
		       program.seed);
	}
	if (!failed) {
		print_coverage();
		print_rule_counts();
	}
	printf("%d passed, %d failed\n", passed, failed);
	return failed > 0;
}
