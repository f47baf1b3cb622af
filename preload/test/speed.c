// Times the library's cipher and OpenSSL's in turns, on 8 KiB blocks with AES-256.
// Prints a line for each round: the direction, and the nanoseconds of each for a block.
#include <openssl/evp.h>
#include <stdio.h>
#include <time.h>

#include "../src/cipher.h"

enum { ROUNDS = 100, BLOCKS = 500 };

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return (double)t.tv_sec * 1e9 + (double)t.tv_nsec;
}

int main(void)
{
	static uint8_t block[BLOCK] = {1};
	struct key key = {64, {1, 2, 3}};
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	if (!cipher_start() || !context)
		return 1;
	for (int round = 0; round < 2 * ROUNDS; round++) {
		int encrypt = round % 2, length;
		int good = EVP_CipherInit_ex(context, EVP_aes_256_xts(), NULL, key.bytes, NULL, encrypt);
		double start = now();
		for (uint64_t number = 0; number < BLOCKS; number++) {
			const uint64_t tweak[2] = {number, 0};
			good &= EVP_CipherInit_ex(context, NULL, NULL, NULL, (const uint8_t *)tweak, -1) && EVP_CipherUpdate(context, block, &length, block, BLOCK);
		}
		double middle = now();
		for (uint64_t number = 0; number < BLOCKS; number++)
			cipher_run(&key, encrypt ? ENCRYPT : DECRYPT, (struct run){block, block, BLOCK, number * BLOCK});
		if (!good)
			return 1;
		printf("%s %.1f %.1f\n", encrypt ? "encrypt" : "decrypt", (now() - middle) / BLOCKS, (middle - start) / BLOCKS);
	}
	EVP_CIPHER_CTX_free(context);
	return 0;
}
