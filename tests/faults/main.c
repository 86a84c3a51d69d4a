/* warpknit_faults TEST DEVICE, where a GPU is a simulated one. It prints what went wrong, and then fails. */
#include "rig.h"

#include <stdio.h>
#include <string.h>

int main(int count, char **words)
{
    static const struct {
        const char *name;
        test *run;
    } tests[] = {{"failures", test_failures},       {"every-failure", test_every_failure},
                 {"threads", test_threads},         {"forks", test_forks},
                 {"many-shapes", test_many_shapes}, {"overlaps", test_overlaps},
                 {"huge-sizes", test_huge_sizes}};
    setlinebuf(stdout);
    for (size_t i = 0; count == 3 && i < sizeof tests / sizeof *tests; i++)
        if (strcmp(words[1], tests[i].name) == 0) {
            tests[i].run(words[2]);
            return 0;
        }
    fprintf(stderr, "usage: warpknit_faults TEST DEVICE\n");
    return 2;
}
