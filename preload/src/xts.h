// The body of every engine. The file that includes it defines ENGINE, TARGET,
// and the operations on a cell and on a vector of LANES cells.

// WAYS vectors are in flight at once, to hide the latency of a round.
enum { WAYS = 8, VECTOR = LANES * CELL, GROUP = WAYS * VECTOR, MOST_ROUNDS = 14 };

#ifndef UNROLLED // the tests' slower builds leave it out
#define UNROLLED _Pragma("GCC unroll 16")
#endif

// Round keys are made on each call. That takes a few percent of a block's time,
// and lets a process hold a thousand leases in little memory.
INLINE void expand(cell keys[], const uint8_t *key, int rounds)
{
	int span = rounds == MOST_ROUNDS ? 2 : 1;
	keys[0] = cell_load(key);
	keys[span - 1] = cell_load(span == 2 ? key + CELL : key);
	uint32_t constant = 1;
	UNROLLED for (int i = span; i <= rounds; i++) {
		bool rotate = i % span == 0;
		keys[i] = cell_accumulate(keys[i - span]) ^ cell_words(rotate ? constant : 0) ^ cell_substitute(keys[i - 1], rotate);
		if (rotate)
			constant = constant == 0x80 ? 0x1b : constant << 1;
	}
}

INLINE void invert(cell keys[], int rounds)
{
	UNROLLED for (int i = 0; i <= rounds / 2; i++) {
		cell early = keys[i], late = keys[rounds - i];
		keys[i] = i == 0 ? late : cell_unmix(late);
		keys[rounds - i] = i == 0 ? early : cell_unmix(early);
	}
}

INLINE cell one_cell(enum direction d, const cell keys[], int rounds, cell x)
{
	x = cell_first(d, x, keys[0]);
	UNROLLED for (int r = 1; r < rounds; r++)
		x = cell_round(d, x, keys[r]);
	return cell_last(d, x, keys[rounds]);
}

// whole_groups works through the run until less than a group is left, or a group
// may hold a cell of raw zeros. It moves the run on and returns the next tweak.
INLINE cell whole_groups(enum direction d, const cell keys[], int rounds, cell tweak, struct run *run)
{
	// A mask is a tweak with the first round key added. The next group's are made during this one's last rounds.
	vector both[2][WAYS], *masks = both[0], *coming = both[1], x[WAYS], newest;
	const vector first = vector_repeat(keys[0]), last = vector_repeat(keys[0] ^ keys[rounds]);
	UNROLLED for (int i = 0; i < WAYS; i++) {
		newest = vector_tweaks(tweak);
		masks[i] = newest ^ first;
		UNROLLED for (int lane = 0; lane < LANES; lane++)
			tweak = cell_double(tweak);
	}
	for (; run->length >= GROUP; run->from += GROUP, run->to += GROUP, run->length -= GROUP) {
		__asm__("" : "+r"(keys), "+r"(masks), "+r"(coming)::"memory"); // leaves the registers to x
		vector least = vector_load(run->from);
		UNROLLED for (size_t i = 0; i < WAYS; i++) {
			x[i] = vector_load(run->from + i * VECTOR);
			least = vector_min(least, x[i]);
			x[i] = vector_first(d, x[i], masks[i]);
		}
		if (d == DECRYPT && vector_has_zero(least))
			break;
		UNROLLED for (int r = 1; r < rounds; r++) {
			vector key = vector_repeat(keys[r]);
			UNROLLED for (int i = 0; i < WAYS; i++)
				x[i] = vector_round(d, x[i], key);
			int way = r - (rounds - WAYS);
			if (way >= 0) {
				newest = vector_advance(newest, masks[way] ^ first);
				coming[way] = newest ^ first;
			}
			// The compiler must keep this order, which is faster by a sixth than its own.
			__asm__ volatile("" : HELD(x[0]), HELD(x[1]), HELD(x[2]), HELD(x[3]), HELD(x[4]), HELD(x[5]), HELD(x[6]), HELD(x[7]), HELD(newest)::"memory");
		}
		UNROLLED for (size_t i = 0; i < WAYS; i++)
			vector_store(run->to + i * VECTOR, vector_last(d, x[i], last ^ masks[i]));
		vector *used = masks;
		masks = coming, coming = used;
	}
	return vector_start(masks[0] ^ first);
}

// within_block takes a run that does not cross the end of a block.
INLINE void within_block(enum direction d, const cell keys[], int rounds, cell tweak, struct run run)
{
	for (uint64_t skipped = 0; skipped < run.offset % BLOCK; skipped += CELL)
		tweak = cell_double(tweak);
	if (run.length >= GROUP)
		tweak = whole_groups(d, keys, rounds, tweak, &run);
	for (size_t at = 0; at < run.length; at += CELL, tweak = cell_double(tweak)) {
		cell x = cell_load(run.from + at);
		if (d == ENCRYPT || !cell_is_zero(x))
			x = one_cell(d, keys, rounds, x ^ tweak) ^ tweak;
		cell_store(run.to + at, x);
	}
}

INLINE void blocks(enum direction d, const struct key *key, int rounds, struct run run, cell keys[], cell tweak_keys[])
{
	expand(tweak_keys, key->bytes + (rounds == MOST_ROUNDS ? 32 : 16), rounds);
	expand(keys, key->bytes, rounds);
	if (d == DECRYPT)
		invert(keys, rounds);
	while (run.length > 0) {
		struct run part = run;
		if (part.length > BLOCK - run.offset % BLOCK)
			part.length = BLOCK - run.offset % BLOCK;
		within_block(d, keys, rounds, one_cell(ENCRYPT, tweak_keys, rounds, cell_number(run.offset / BLOCK)), part);
		run = (struct run){run.to + part.length, run.from + part.length, run.length - part.length, run.offset + part.length};
	}
}

#if __has_attribute(zero_call_used_regs)
__attribute__((zero_call_used_regs("used")))
#endif
__attribute__((target(TARGET))) void ENGINE(const struct key *key, enum direction direction, struct run run)
{
	cell keys[MOST_ROUNDS + 1], tweak_keys[MOST_ROUNDS + 1];
	// Constant arguments give each of the four its own unrolled loop.
	if (key->length == 64 && direction == ENCRYPT)
		blocks(ENCRYPT, key, MOST_ROUNDS, run, keys, tweak_keys);
	else if (key->length == 64)
		blocks(DECRYPT, key, MOST_ROUNDS, run, keys, tweak_keys);
	else if (direction == ENCRYPT)
		blocks(ENCRYPT, key, 10, run, keys, tweak_keys);
	else
		blocks(DECRYPT, key, 10, run, keys, tweak_keys);
}
