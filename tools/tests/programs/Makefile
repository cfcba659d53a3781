# SPDX-License-Identifier: GPL-2.0
# Test programs, for what pyverbs cannot do or does too slowly. O is the output folder.

O ?= ../../../results/programs
CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread

# For another architecture, with the libraries of that guest.
ifdef SYSROOT
CC := $(TRIPLET)-gcc --sysroot=$(SYSROOT)
mpi := $(SYSROOT)/usr/lib/$(TRIPLET)/openmpi
export OMPI_CC := $(CC)
export OMPI_CPPFLAGS := -I$(mpi)/include
export OMPI_LDFLAGS := -L$(mpi)/lib -Wl,--allow-shlib-undefined
endif

# Any other file here is a verbs program of its own.
others := pair.c mad_transfer.c mpi_exchange.c
verbs := $(patsubst %.c,$(O)/%,$(filter-out $(others),$(wildcard *.c)))

all: $(verbs) $(O)/differential $(O)/mad_transfer $(O)/mpi_exchange

$(verbs): $(O)/%: %.c pair.h check.h $(O)/pair.o
	$(CC) $(CFLAGS) -o $@ $< $(O)/pair.o -libverbs

$(O)/pair.o: pair.c pair.h check.h | $(O)
	$(CC) $(CFLAGS) -c -o $@ $<

$(O)/differential: $(wildcard differential/*.[ch]) check.h | $(O)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -libverbs

$(O)/mad_transfer: mad_transfer.c check.h | $(O)
	$(CC) $(CFLAGS) -o $@ $< -libumad

$(O)/mpi_exchange: mpi_exchange.c check.h | $(O)
	mpicc $(CFLAGS) -o $@ $<

$(O):
	mkdir -p $@

.PHONY: all
