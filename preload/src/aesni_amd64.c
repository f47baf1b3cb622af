// This needs no AVX, which common virtual machine models hide while they offer AES-NI.
#define ENGINE xts_aesni
#define TARGET "aes,sse4.1"

#include "cell_amd64.h"
#include "narrow.h"
#include "xts.h"
