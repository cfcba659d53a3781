// SPDX-License-Identifier: GPL-2.0
/* A ping-pong at several sizes and an allreduce between two MPI ranks, with the data checked. */
#include <mpi.h>

#include "check.h"

#define LARGEST (1 << 20)
#define TERMS 20000

static void ping_pong(int rank, int length)
{
	static uint8_t expected[LARGEST], received[LARGEST];

	for (int sender = 0; sender < 2; sender++) {
		fill(expected, length, length + sender);
		if (rank == sender) {
			TRY(MPI_Send(expected, length, MPI_BYTE, !rank, 0, MPI_COMM_WORLD));
		} else {
			TRY(MPI_Recv(received, length, MPI_BYTE, !rank, 0, MPI_COMM_WORLD,
				     MPI_STATUS_IGNORE));
			TRY(memcmp(received, expected, length));
		}
	}
}

static void allreduce(int rank)
{
	static long terms[TERMS], sums[TERMS];

	for (long i = 0; i < TERMS; i++)
		terms[i] = rank ? i * i : i + 1;
	TRY(MPI_Allreduce(terms, sums, TERMS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD));
	for (long i = 0; i < TERMS; i++)
		CHECK_EQUAL(sums[i], i * i + i + 1);
}

int main(int argc, char **argv)
{
	int rank, ranks;

	TRY(MPI_Init(&argc, &argv));
	TRY(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
	TRY(MPI_Comm_size(MPI_COMM_WORLD, &ranks));
	CHECK_EQUAL(ranks, 2);
	for (int length = 1; length <= LARGEST; length *= 16)
		ping_pong(rank, length);
	allreduce(rank);
	TRY(MPI_Finalize());
	printf("rank %d passed\n", rank);
	return 0;
}
