#include "driver/images.h"

#include "core/hash.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool sim_is_image(const void *image)
{
    return image && strncmp(image, ELFMAG, SELFMAG) == 0;
}

bool sim_is_real_ptx(const void *image)
{
    return image && !sim_is_image(image) && strstr(image, "\n.target sm_");
}

bool sim_is_cubin(const sim_image *image)
{
    return image->e_machine == EM_CUDA;
}

/* The driver is not told the size, but one of the two tables of headers comes last. */
size_t sim_image_bytes(const sim_image *image)
{
    if (sim_is_real_ptx(image))
        return strlen((const char *)image) + 1;
    const size_t sections_end = image->e_shoff + (size_t)image->e_shnum * image->e_shentsize;
    const size_t segments_end = image->e_phoff + (size_t)image->e_phnum * image->e_phentsize;
    return sections_end > segments_end ? sections_end : segments_end;
}

const void *sim_section(const sim_image *image, const char *name, size_t *bytes)
{
    const char *file = (const char *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + image->e_shoff);
    const char *names = file + sections[image->e_shstrndx].sh_offset;
    for (int i = 0; i < image->e_shnum; i++)
        if (strcmp(names + sections[i].sh_name, name) == 0) {
            *bytes = sections[i].sh_size;
            return file + sections[i].sh_offset;
        }
    *bytes = 0;
    return NULL;
}

static void describe_export(const char *symbol, const sim_kernel *kernel, sim_traits *traits)
{
    const bool is_users = strncmp(symbol, SIM_USER_PREFIX, strlen(SIM_USER_PREFIX)) == 0;
    *traits = (sim_traits){.kernel = kernel,
                           .is_users = is_users,
                           .registers = sim_registers(kernel),
                           .max_threads = kernel->threads,
                           .parameter_count = 1,
                           .parameter_bytes = {kernel->args_bytes}};
    snprintf(traits->name, sizeof traits->name, "%s", symbol + (is_users ? strlen(SIM_USER_PREFIX) : 0));
    if (is_users) {
        const sim_user_kernel *users = (const sim_user_kernel *)kernel;
        traits->parameter_count = users->parameter_count;
        memcpy(traits->parameter_bytes, users->parameter_bytes, sizeof traits->parameter_bytes);
    }
}

bool sim_describe_simulated(const sim_image *image, void *library, int index, sim_traits *traits)
{
    size_t bytes;
    const char *names = sim_section(image, ".dynstr", &bytes);
    const Elf64_Sym *symbols = sim_section(image, ".dynsym", &bytes);
    for (size_t i = 0; symbols && names && i < bytes / sizeof *symbols; i++) {
        const char *name = names + symbols[i].st_name;
        const bool is_kernel = strncmp(name, "wk_", strlen("wk_")) == 0 ||
                               strncmp(name, SIM_USER_PREFIX, strlen(SIM_USER_PREFIX)) == 0;
        if (is_kernel && ELF64_ST_TYPE(symbols[i].st_info) == STT_OBJECT && index-- == 0) {
            describe_export(name, dlsym(library, name), traits);
            return true;
        }
    }
    return false;
}

/* By the start of the twin's name. */
static bool target_has(const sim_kernel *kernel, const char *twin)
{
    static const struct {
        const char *prefix;
        int since;
        bool hopper_alone;
    } newcomers[] = {
        {"async_copy", 80, false}, {"async_fence", 90, false},    {"barrier_", 90, false},
        {"cluster_", 90, false},   {"sync_cluster", 90, false},   {"elect_one", 90, false},
        {"tma_", 90, false},       {"store_matrices", 90, false}, {"warpgroup_", 90, true},
        {"wgmma_", 90, true},
    };
    for (size_t i = 0; i < sizeof newcomers / sizeof *newcomers; i++)
        if (strncmp(twin, newcomers[i].prefix, strlen(newcomers[i].prefix)) == 0)
            return newcomers[i].hopper_alone ? kernel->target == 90 && !kernel->is_ptx
                                             : kernel->target >= newcomers[i].since;
    return true;
}

const char *sim_twin_beyond_target(const sim_image *image, const sim_kernel *kernel)
{
    size_t bytes;
    const char *names = sim_section(image, ".dynstr", &bytes);
    const Elf64_Sym *symbols = sim_section(image, ".dynsym", &bytes);
    for (size_t i = 0; symbols && names && i < bytes / sizeof *symbols; i++)
        if (symbols[i].st_shndx == SHN_UNDEF && !target_has(kernel, names + symbols[i].st_name))
            return names + symbols[i].st_name;
    return NULL;
}

/* Writes a new file in `folder`, and gives its name. */
static CUresult write_new_file(const sim_image *image, const char *folder, char path[PATH_MAX])
{
    static unsigned files; /* dlopen would take a name that it has seen for the same library */
    snprintf(path, PATH_MAX, "%s/.warpknit-sim-%u-XXXXXX", folder, files++);
    const int file = mkstemp(path);
    const size_t bytes = sim_image_bytes(image);
    const bool written = file >= 0 && write(file, image, bytes) == (ssize_t)bytes;
    const int cause = errno;
    if (file >= 0)
        close(file);
    if (written)
        return CUDA_SUCCESS;
    unlink(path);
    return sim_refuse(ERROR_UNKNOWN, "cannot write an image in %s: %s", folder, strerror(cause));
}

CUresult sim_image_dump(const sim_image *image, const char *folder)
{
    char written[PATH_MAX], path[PATH_MAX];
    mkdir(folder, 0777);
    TRY(write_new_file(image, folder, written));
    snprintf(path, sizeof path, "%s/%016llx.%s", folder, (u64)wk_hash(0, image, sim_image_bytes(image)),
             sim_is_real_ptx(image) ? "ptx"
             : sim_is_cubin(image)  ? "cubin"
                                    : "so");
    if (rename(written, path) != 0)
        return sim_refuse(ERROR_UNKNOWN, "cannot write %s: %s", path, strerror(errno));
    return CUDA_SUCCESS;
}

/* Points the library's calls at this engine. The dynamic linker cannot be left to do it, since a process
 * may hold several copies of the stand-in, each posing as a different machine. */
static CUresult bind_calls(const sim_image *image, void *library)
{
    Dl_info own_file;
    struct link_map *loaded;
    if (!dladdr(&sim_settings, &own_file) || dlinfo(library, RTLD_DI_LINKMAP, (void *)&loaded) != 0)
        return sim_refuse(ERROR_UNKNOWN, "the simulator cannot find its own library");
    void *engine = dlopen(own_file.dli_fname, RTLD_LAZY | RTLD_NOLOAD);

    size_t bytes;
    const Elf64_Sym *symbols = sim_section(image, ".dynsym", &bytes);
    const char *names = sim_section(image, ".dynstr", &bytes);
    const Elf64_Rela *calls = sim_section(image, ".rela.plt", &bytes);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; symbols && names && i < bytes / sizeof *calls; i++) {
        const char *name = names + symbols[ELF64_R_SYM(calls[i].r_info)].st_name;
        void *function = dlsym(engine, name);
        *(void **)(loaded->l_addr + calls[i].r_offset) = function;
        if (!function)
            result = sim_refuse(CUDA_ERROR_INVALID_IMAGE,
                                "the image calls %s, which the engine does not define", name);
    }
    dlclose(engine);
    return result;
}

CUresult sim_image_open(const sim_image *image, void **library)
{
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    TRY(write_new_file(image, folder && *folder ? folder : "/tmp", path));
    *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    unlink(path);
    if (!*library)
        return sim_refuse(CUDA_ERROR_INVALID_IMAGE, "the image does not load: %s", dlerror());
    const CUresult result = bind_calls(image, *library);
    if (result)
        dlclose(*library);
    return result;
}
