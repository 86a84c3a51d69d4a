#include "cuda/launcher/image.h"

#include "core/status.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#define FATBIN_MAGIC "\x50\xED\x55\xBA"

static bool holds(const wk_text *image, uint64_t offset, uint64_t bytes)
{
    return offset <= image->length && bytes <= image->length - offset;
}

static bool read_at(const wk_text *image, uint64_t offset, void *value, size_t bytes)
{
    if (!holds(image, offset, bytes))
        return false;
    memcpy(value, image->bytes + offset, bytes);
    return true;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* ---- Kinds ----------------------------------------------------------------------------------------- */

static const char *fault_of_elf(const wk_text *image)
{
    Elf64_Ehdr header;
    const bool has_header = read_at(image, 0, &header, sizeof header);
    if (has_header && header.e_machine != EM_CUDA)
        return "a program, library or object for the host; `cuobjdump -xelf all` takes its cubins out";
    const bool is_whole = has_header &&
                          holds(image, header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize) &&
                          holds(image, header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize);
    return is_whole ? NULL : "a cubin that is cut short";
}

static const char *fault_of_fatbin(const wk_text *image)
{
    struct {
        uint32_t magic;
        uint16_t version, bytes;
        uint64_t content_bytes;
    } header;
    return read_at(image, 0, &header, sizeof header) && holds(image, header.bytes, header.content_bytes)
               ? NULL
               : "a fatbin that is cut short";
}

static bool is_ptx(const char *text)
{
    for (;;) {
        text += strspn(text, " \t\r\n");
        const char *end = starts_with(text, "//") ? "\n" : starts_with(text, "/*") ? "*/" : NULL;
        const char *found = end ? strstr(text + 2, end) : NULL;
        if (!found)
            return starts_with(text, ".version");
        text = found + strlen(end);
    }
}

wk_status wk_image_check(const char *file, const wk_text *code, bool *is_source)
{
    const char *fault = NULL;
    *is_source = false;
    if (code->length == 0)
        fault = "empty";
    else if (starts_with(code->bytes, ELFMAG))
        fault = fault_of_elf(code);
    else if (starts_with(code->bytes, FATBIN_MAGIC))
        fault = fault_of_fatbin(code);
    else if (strlen(code->bytes) + 1 < code->length)
        fault = "neither text, a cubin nor a fatbin";
    else
        *is_source = !is_ptx(code->bytes);
    return fault ? wk_fail(WK_ERR_INVALID, "%s is %s", file, fault) : WK_OK;
}

/* ---- The required block ---------------------------------------------------------------------------- */

static bool read_section(const wk_text *image, const Elf64_Ehdr *header, size_t index, Elf64_Shdr *section)
{
    return read_at(image, header->e_shoff + index * sizeof *section, section, sizeof *section) &&
           holds(image, section->sh_offset, section->sh_size);
}

static bool find_attributes(const wk_text *image, const char *symbol, Elf64_Shdr *section)
{
    static const char prefix[] = ".nv.info.";
    Elf64_Ehdr header;
    Elf64_Shdr names;
    if (!read_at(image, 0, &header, sizeof header) ||
        !read_section(image, &header, header.e_shstrndx, &names))
        return false;
    for (size_t i = 0; i < header.e_shnum; i++) {
        if (!read_section(image, &header, i, section) || section->sh_name >= names.sh_size)
            continue;
        const char *name = image->bytes + names.sh_offset + section->sh_name;
        if (starts_with(name, prefix) && strcmp(name + strlen(prefix), symbol) == 0)
            return true;
    }
    return false;
}

static wk_xyz required_by_cubin(const wk_text *image, const char *symbol)
{
    enum { WITH_PAYLOAD = 4, REQUIRED_THREADS = 0x10 };
    struct {
        uint8_t format, attribute;
        uint16_t payload_bytes;
    } record;
    uint32_t axes[3];
    Elf64_Shdr section;
    if (!find_attributes(image, symbol, &section))
        return (wk_xyz){0};
    for (uint64_t at = 0;
         at < section.sh_size && read_at(image, section.sh_offset + at, &record, sizeof record);) {
        at += sizeof record;
        if (record.attribute == REQUIRED_THREADS && read_at(image, section.sh_offset + at, axes, sizeof axes))
            return (wk_xyz){axes[0], axes[1], axes[2]};
        at += record.format == WITH_PAYLOAD ? record.payload_bytes : 0;
    }
    return (wk_xyz){0};
}

static const char *find_entry(const char *text, const char *symbol)
{
    while ((text = strstr(text, ".entry"))) {
        text += strlen(".entry");
        text += strspn(text, " \t\r\n");
        if (starts_with(text, symbol) && strchr("({ \t\r\n", text[strlen(symbol)]))
            return text;
    }
    return NULL;
}

static wk_xyz required_by_ptx(const char *text, const char *symbol)
{
    static const char word[] = ".reqntid";
    const char *entry = find_entry(text, symbol);
    char *next = entry ? memmem(entry, strcspn(entry, "{"), word, strlen(word)) : NULL;
    if (!next)
        return (wk_xyz){0};
    int64_t axes[3] = {strtol(next + strlen(word), &next, 0), 1, 1};
    for (int i = 1; i < 3 && *(next += strspn(next, " \t")) == ','; i++)
        axes[i] = strtol(next + 1, &next, 0);
    return (wk_xyz){axes[0], axes[1], axes[2]};
}

wk_xyz wk_image_required_threads(const wk_text *image, const char *symbol)
{
    if (starts_with(image->bytes, ELFMAG))
        return required_by_cubin(image, symbol);
    return is_ptx(image->bytes) ? required_by_ptx(image->bytes, symbol) : (wk_xyz){0};
}
