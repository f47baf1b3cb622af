#define ENGINE xts_armv8
#define TARGET "+crypto"

#include "cell_arm64.h"
#include "narrow.h"
#include "xts.h"
