// Runs the library's cipher on cases from standard input, and writes each result
// to standard output after the engine's name. A case is a struct job and its bytes.
#include <stdio.h>
#include <stdlib.h>

#include "../src/cipher.h"

struct job {
	uint64_t offset;
	uint32_t length, direction, in_place;
	struct key key;
};

int main(void)
{
	const char *name = cipher_start();
	puts(name ? name : "none");
	for (struct job job; name && fread(&job, sizeof job, 1, stdin) == 1;) {
		// One byte in, so that nothing is aligned and a sanitizer sees any overrun.
		uint8_t *from = calloc(job.length + 1, 1), *to = job.in_place ? from : calloc(job.length + 1, 1);
		if (!from || !to || fread(from + 1, 1, job.length, stdin) != job.length)
			abort();
		cipher_run(&job.key, job.direction ? DECRYPT : ENCRYPT, (struct run){to + 1, from + 1, job.length, job.offset});
		fwrite(to + 1, 1, job.length, stdout);
		if (to != from)
			free(to);
		free(from);
	}
	return 0;
}
