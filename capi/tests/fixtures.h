// Finds the miniatures.

#include <stdio.h>

static const char *fixtures;

/// The path lasts until the next call.
static const char *fixture(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", fixtures, name);
    return path;
}
