/* A user's code: a cubin, a fatbin or PTX as the launcher reads it, #include lines, an expression, and
 * kernels' names. */
#include "fuzz.h"

#include "cuda/expression.h"
#include "cuda/launcher/image.h"
#include "cuda/launcher/includes.h"
#include "cuda/launcher/names.h"
#include "inspect/names.h"

static void read_image(const wk_text *code)
{
    bool is_source = false;
    if (wk_image_check("code", code, &is_source) == WK_OK && !is_source)
        (void)wk_image_required_threads(code, "k");
    uint64_t hash = 0;
    if (is_source && !strchr(code->bytes, '/')) /* so that it opens nothing outside this folder */
        (void)wk_hash_includes(&(wk_nvrtc_job){.source = code->bytes}, &(wk_include_folders){0}, &hash);
}

static void read_expression(const char *text)
{
    wk_text source = {0};
    if (wk_write_expression(&(wk_kernel_spec){.expression = text}, &source) == WK_OK)
        REQUIRE(!strpbrk(text, ";{}") && strstr(source.bytes, text));
    wk_text_free(&source);
}

/* A symbol, and on the next line what a user might ask for. */
static void read_names(char *text)
{
    enum { LONGEST = 100 }; /* the C++ library's demangler can take exponential time */
    const char *symbol = strsep(&text, "\n");
    if (!text || strlen(symbol) > LONGEST)
        return;
    char *name = wk_name_of_symbol(symbol), *plain = plain_name(symbol);
    REQUIRE(name && plain && strncmp(name, plain, strlen(plain)) == 0);
    REQUIRE(wk_name_closeness(name, text) <= wk_name_closeness(name, name));
    free(name);
    free(plain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const wk_text code = {copy_as_text(data, size), size, .capacity = size + 1};
    read_image(&code);
    read_expression(code.bytes);
    read_names(code.bytes);
    free(code.bytes);
    return 0;
}
