/* Gives each file to a fuzz target once. */
#include "fuzz.h"

#include "files/file.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        file_contents contents;
        file_error error;
        fprintf(stderr, "replaying %s\n", argv[i]);
        REQUIRE(file_read(argv[i], &contents, &error));
        uint8_t *copy = malloc(contents.size); /* ASan does not see the end of a mapped file */
        REQUIRE(copy);
        LLVMFuzzerTestOneInput(memcpy(copy, contents.bytes, contents.size), contents.size);
        free(copy);
        file_release(&contents);
    }
    return 0;
}
