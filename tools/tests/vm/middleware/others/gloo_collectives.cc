// SPDX-License-Identifier: GPL-2.0
/*
 * One rank of some of Gloo's collectives over its ibverbs transport. It checks every element.
 *
 * Usage: gloo_collectives FOLDER RANKS ELEMENTS ROUNDS RANK DEVICE GID_INDEX
 */
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include <gloo/allgather_ring.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/broadcast_one_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

using Elements = std::vector<uint64_t>;

static int ranks, count, rank, turn;

/* No two turns, ranks or places have the same value, so stale or misplaced data shows. */
static uint64_t value(int of_rank, int index)
{
	return ((uint64_t(turn) * ranks + of_rank) * count + index + 1) * 0x9e3779b97f4a7c15;
}

static uint64_t sum(int index)
{
	uint64_t total = 0;

	for (int other = 0; other < ranks; other++)
		total += value(other, index);
	return total;
}

static uint64_t gathered(int index) { return value(index / count, index % count); }

static uint64_t broadcast(int index) { return value(0, index); }

static void check(const char *name, gloo::Algorithm &algorithm, Elements &input,
		  const Elements &output, uint64_t (*expected)(int))
{
	turn++;
	for (int index = 0; index < count; index++)
		input[index] = value(rank, index);
	algorithm.run();
	for (size_t index = 0; index < output.size(); index++) {
		if (output[index] != expected(index)) {
			fprintf(stderr, "%s: element %zu is wrong in turn %d\n", name, index, turn);
			_Exit(1);
		}
	}
}

/* Through files, since a rank that left after a collective could still owe an ACK. */
static void meet(gloo::rendezvous::Store &store, const std::string &place)
{
	store.set(place + std::to_string(rank), { 1 });
	for (int other = 0; other < ranks; other++)
		store.wait({ place + std::to_string(other) });
}

int main(int argc, char **argv)
{
	if (argc != 8) {
		fprintf(stderr, "usage: %s FOLDER RANKS ELEMENTS ROUNDS RANK DEVICE GID_INDEX\n", argv[0]);
		return 2;
	}
	ranks = std::stoi(argv[2]);
	count = std::stoi(argv[3]);
	rank = std::stoi(argv[5]);
	const int rounds = std::stoi(argv[4]);

	auto device = gloo::transport::ibverbs::CreateDevice({ argv[6], 1, std::stoi(argv[7]) });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
	gloo::rendezvous::FileStore store(argv[1]);
	context->connectFullMesh(store, device);

	Elements ring_data(count), halving_data(count), own(count), all(count * ranks), copy(count);
	gloo::AllreduceRingChunked<uint64_t> ring(context, { ring_data.data() }, count);
	gloo::AllreduceHalvingDoubling<uint64_t> halving(context, { halving_data.data() }, count);
	gloo::AllgatherRing<uint64_t> gather(context, { own.data() }, all.data(), count);
	gloo::BroadcastOneToAll<uint64_t> one_to_all(context, { copy.data() }, count);

	for (int round = 0; round < rounds; round++) {
		check("ring allreduce", ring, ring_data, ring_data, sum);
		check("halving allreduce", halving, halving_data, halving_data, sum);
		check("allgather", gather, own, all, gathered);
		check("broadcast", one_to_all, copy, copy, broadcast);
	}
	meet(store, "finished");
	printf("rank %d passed %d collectives\n", rank, turn);
}
