// The vectors of xts.h, for engines that hold one cell in a register.
enum { LANES = 1 };
typedef cell vector;

#define vector_load cell_load
#define vector_store cell_store
#define vector_min cell_min
#define vector_first cell_first
#define vector_round cell_round
#define vector_last cell_last
#define vector_has_zero cell_is_zero

INLINE vector vector_repeat(cell x) { return x; }
INLINE vector vector_tweaks(cell first) { return first; }
INLINE cell vector_start(vector x) { return x; }
INLINE vector vector_advance(vector previous, vector old) { return (void)old, cell_double(previous); }
