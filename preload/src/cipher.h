// AES-XTS over the cells of a file, with the processor's AES instructions.
#ifndef TDEFS_CIPHER_H
#define TDEFS_CIPHER_H

#include <stdbool.h>
#include <stddef.h>

#include "protocol.h"

enum direction { ENCRYPT, DECRYPT };

// A run is whole cells of a file's content. to and from may be the same.
struct run {
	uint8_t *to;
	const uint8_t *from;
	size_t length;
	uint64_t offset;
};

typedef void engine(const struct key *key, enum direction direction, struct run run);
engine xts_aesni, xts_vaes, xts_armv8;

// cipher_start chooses the fastest engine and returns its name, or NULL if the
// processor has no AES instructions.
const char *cipher_start(void);

// cipher_run leaves no round key on the stack. It decrypts a cell of raw zeros to zeros.
void cipher_run(const struct key *key, enum direction direction, struct run run);

#endif
