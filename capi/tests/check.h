// What the C tests share.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tokmill.h>

#define CHECK(condition)                                                                            \
    do {                                                                                            \
        if (!(condition)) {                                                                         \
            fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #condition, tokmill_last_error()); \
            exit(1);                                                                                \
        }                                                                                           \
    } while (0)
#define FAILS(call, status, cause) CHECK((call) == (status) && strstr(tokmill_last_error(), cause))
